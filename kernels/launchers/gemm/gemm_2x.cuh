// Launches kernels of CUTLASS's 2.x API: multistage cp.async pipelines that feed mma.sync.
// The adapter writes a column-major d. For a row-major one, the caller transposes the problem.
#pragma once

#include "abi/gemm_call.cuh"

#include "cutlass/gemm/device/gemm_universal_adapter.h"
#include "cutlass/gemm/kernel/default_gemm_universal.h"

namespace pytest_cutlass {

template <class Kernel>
struct Gemm2x {
  using Adapter = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
  using Call = GemmCall;
  static constexpr int shared_bytes = sizeof(typename Kernel::SharedStorage);

  template <class Layout>
  static int64_t leading(Tensor const& tensor) {
    return tensor.strides[std::is_same_v<Layout, cutlass::layout::RowMajor> ? kRow : kColumn];
  }

  static typename Adapter::Arguments arguments(Call const& call, Context const&) {
    using Mode = cutlass::gemm::GemmUniversalMode;
    using Scalar = typename Adapter::EpilogueOutputOp::ElementCompute;
    return typename Adapter::Arguments(
        call.batch > 1 ? Mode::kBatched : Mode::kGemm,
        {call.m, call.n, call.k},
        call.batch > 1 ? call.batch : call.slices,
        {Scalar(call.alpha), Scalar(call.beta)},
        call.a.data, call.b.data, call.c.data, call.d.data,
        call.a.strides[kBatch], call.b.strides[kBatch],
        call.c.strides[kBatch], call.d.strides[kBatch],
        leading<typename Adapter::LayoutA>(call.a), leading<typename Adapter::LayoutB>(call.b),
        leading<typename Adapter::LayoutC>(call.c), leading<typename Adapter::LayoutD>(call.d));
  }
};

}  // namespace pytest_cutlass
