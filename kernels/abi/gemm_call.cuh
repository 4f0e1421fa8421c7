// One GEMM problem, d = alpha * a @ b + beta * c. Python mirrors this structure.
#pragma once

#include "abi/entry.cuh"

namespace pytest_cutlass {

enum GemmDimension { kBatch, kRow, kColumn };  // indices into Tensor::strides
enum class Raster { kHeuristic, kAlongM, kAlongN };

struct GemmCall {
  Tensor a, b, c, d;  // [L, M, K], [L, K, N], [L, M, N], [L, M, N]
  void* metadata;     // sparse kernels only
  void* scale_a;      // block-scaled kernels only
  void* scale_b;
  double alpha, beta;
  int m, n, k, batch;
  int promotion_interval;  // MMAs between Hopper's fp8 promotions; 0 where there are none
  int slices;              // of K, for serial split-K
  Raster raster;           // with the largest swizzle, a persistent kernel's order of tiles
  int swizzle;
};

}  // namespace pytest_cutlass
