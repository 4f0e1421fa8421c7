// An f64 GEMM that has nothing of CUTLASS's but `arch::Mma`, for the shapes that no mainloop takes.
// One warp computes one tile of that shape. It loads its fragments from global memory, in the order
// that the PTX ISA gives them.
#pragma once

#include "abi/gemm_call.cuh"

#include "cutlass/arch/mma.h"

namespace pytest_cutlass {

template <int M, int N, int K>
using DoubleMma =
    cutlass::arch::Mma<cutlass::gemm::GemmShape<M, N, K>, 32, double, cutlass::layout::RowMajor,
                       double, cutlass::layout::ColumnMajor, double, cutlass::layout::RowMajor,
                       cutlass::arch::OpMultiplyAdd>;

template <class Mma>
__global__ void multiply_tile(GemmCall call, int tiles_across) {
  using Shape = typename Mma::Shape;
  auto const at = [](Tensor const& x, int row, int column) -> double& {
    return static_cast<double*>(x.data)[blockIdx.y * x.strides[kBatch] + row * x.strides[kRow] +
                                        column * x.strides[kColumn]];
  };
  int const group = threadIdx.x / 4, member = threadIdx.x % 4;
  int const top = blockIdx.x / tiles_across * Shape::kM;
  int const left = blockIdx.x % tiles_across * Shape::kN;
  typename Mma::FragmentA a;
  typename Mma::FragmentB b;
  typename Mma::FragmentC sums;
  sums.clear();
  for (int start = member; start - member < call.k; start += Shape::kK) {
    for (int i = 0; i < a.kElements; ++i) {
      int const row = top + group + i % 2 * 8, k = start + i / 2 * 4;
      a[i] = row < call.m && k < call.k ? at(call.a, row, k) : 0;
    }
    for (int i = 0; i < b.kElements; ++i) {
      int const column = left + group, k = start + i * 4;
      b[i] = column < call.n && k < call.k ? at(call.b, k, column) : 0;
    }
    Mma{}(sums, a, b, sums);
  }
  for (int i = 0; i < sums.kElements; ++i) {
    int const row = top + group + i / 2 * 8, column = left + member * 2 + i % 2;
    if (row >= call.m || column >= call.n) continue;
    double const addend = call.beta ? call.beta * at(call.c, row, column) : 0;
    at(call.d, row, column) = call.alpha * sums[i] + addend;
  }
}

template <class Mma>
struct BareMma {
  using Call = GemmCall;
  static constexpr int shared_bytes = 0;

  struct Adapter {
    static constexpr int kStages = 1;
    static cutlass::Status can_implement(Call const& call) {
      return call.m && call.n ? cutlass::Status::kSuccess : cutlass::Status::kErrorInvalidProblem;
    }
    static size_t get_workspace_size(Call const&) { return 0; }

    cutlass::Status initialize(Call const& given, void*, cudaStream_t) {
      call = given;
      return cutlass::Status::kSuccess;
    }
    cutlass::Status run(cudaStream_t stream) {
      int const down = (call.m - 1) / Mma::Shape::kM + 1;
      int const across = (call.n - 1) / Mma::Shape::kN + 1;
      multiply_tile<Mma><<<dim3(down * across, call.batch), 32, 0, stream>>>(call, across);
      return cudaGetLastError() ? cutlass::Status::kErrorInternal : cutlass::Status::kSuccess;
    }

    Call call;
  };

  static Call arguments(Call const& call, Context const&) { return call; }
};

}  // namespace pytest_cutlass
