// One job of the voxel kernels, and the launches that it makes. Python mirrors the structures.
#pragma once

#include "abi/entry.cuh"

#include "ops/voxel/construction.cuh"
#include "ops/voxel/operands.cuh"

namespace pytest_cutlass::voxel {

enum class Job : int {
  kCensus,
  kGrid,
  kTiles,
  kLeafProduct,
  kMmaProduct,
  kWgmmaProduct,
  kWeightGradient
};

struct Call {
  Job job;
  Topology topology;  // a grid under construction is its source
  Construction construction;
  Census* census;  // in host memory
  Sorting sorting;
  Tiles tiles;
  Operands operands;
};

constexpr int kThreads = 256;

template <class Tag, class Body>
__global__ __launch_bounds__(kThreads) void for_each(int count, __grid_constant__ Body const body) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();  // lets a product start beside the packing
#endif
  if (int const index = blockIdx.x * kThreads + threadIdx.x; index < count) {
    body(index);
  }
}

// A job is written once. A dry run of it launches nothing, and finds the size of its workspace.
template <class Tag>
struct Queue : Call, Context {
  bool is_dry = false;
  size_t workspace_bytes = 0;
  bool has_failed = false;

  void reserve(size_t bytes) { workspace_bytes = std::max(workspace_bytes, bytes); }

  // One of CUB's, which clears the last error, also that of an earlier launch.
  template <class Algorithm>
  void apply(Algorithm algorithm) {
    size_t bytes = SIZE_MAX / 2;  // the caller has asked for the size
    has_failed |= !is_dry && (!workspace || cudaGetLastError() != cudaSuccess);
    has_failed = has_failed || algorithm(is_dry ? nullptr : workspace, bytes) != cudaSuccess;
    reserve(is_dry ? bytes : 0);
  }

  template <class T>
  void fill(T* first, size_t count, int byte) {
    if (!is_dry) {
      cudaMemsetAsync(first, byte, count * sizeof(T), stream);
    }
  }

  template <class Body>
  void each(int count, Body const& body) {
    launch(for_each<Tag, Body>, {cutlass::ceil_div(count, kThreads), kThreads}, count, body);
  }

  struct Size {
    int blocks, threads;
    size_t shared_bytes = 0;
    bool overlaps = false;  // it may start before the last launch ends, and waits for that itself
    int blocks_y = 1;
  };

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), Size size, Parameters... parameters) {
    if (is_dry || has_failed) {
      return;
    }
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t const config{dim3(size.blocks, size.blocks_y),
                                    dim3(size.threads),
                                    size.shared_bytes,
                                    stream,
                                    &overlap,
                                    size.overlaps};
    if (size.shared_bytes) {
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, size.shared_bytes);
    }
    cudaLaunchKernelEx(&config, kernel, parameters...);
  }
};

}  // namespace pytest_cutlass::voxel
