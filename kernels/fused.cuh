// Launches the kernel of fused_wgmma.cuh. Its `Tag` names the operands' `Element`.
#pragma once

#include "fused_wgmma.cuh"

#include "cutlass/cuda_host_adapter.hpp"

namespace pytest_cutlass::fused {

// A row-major matrix, in swizzled boxes of one line's width. tf32 is rounded as it is loaded.
template <class Element>
bool map_for_tma(CUtensorMap& map, Tensor const& matrix, int rows, int columns, int box_rows) {
  cuuint64_t const extents[]{cuuint64_t(columns), cuuint64_t(rows)};
  cuuint64_t const pitch = matrix.strides[kRow] * sizeof(Element);
  cuuint32_t const box[]{kLine / sizeof(Element), cuuint32_t(box_rows)}, steps[]{1, 1};
  return CUDA_SUCCESS ==
         CUTLASS_CUDA_DRIVER_WRAPPER_CALL(cuTensorMapEncodeTiled)(
             &map, cute::TMA::to_CUtensorMapDataType<Element>(), 2u, matrix.data, extents, &pitch,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

template <class Tag>
struct Fused {
  using Element = typename Tag::Element;
  using Call = fused::Call;
  static constexpr int shared_bytes = sizeof(Shared<Element>);

  class Adapter {
   public:
    using Arguments = Request;
    static constexpr int kStages = fused::kStages;

    static cutlass::Status can_implement(Request const& request) {
      return request.is_possible<Element>() && request.call.b.strides[kColumn] == 1
                 ? cutlass::Status::kSuccess
                 : cutlass::Status::kErrorInvalidProblem;
    }

    static size_t get_workspace_size(Request const&) { return 0; }

    cutlass::Status initialize(Request const& request, void*, cudaStream_t) {
      Call const& call = params_.call = request.call;
      int64_t const tiles =
          int64_t(cutlass::ceil_div(call.m, kTileM)) * cute::ceil_div(call.n, kCluster * kTileN);
      blocks_ = kCluster * std::min<int64_t>(tiles, request.context.sm_count / kCluster);
      params_.has_d_map =
          has_aligned_rows<Element>(call.d) &&
          map_for_tma<Stored<Element>>(params_.d, call.d, call.m, call.n, kRoundRows<Element>);
      return map_for_tma<Element>(params_.x, call.a, call.m, call.k, kTileM / kCluster)
                 ? cutlass::Status::kSuccess
                 : cutlass::Status::kErrorInternal;
    }

    cutlass::Status run(cudaStream_t stream) {
      Transforms::visit(params_.call.transform, [&](auto transform) {
        auto* const kernel = product<Tag, decltype(transform)>;
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
        kernel<<<blocks_, kThreads, shared_bytes, stream>>>(params_);
      });
      return last_launch();
    }

   private:
    Params params_{};
    int blocks_ = 0;
  };

  static Request arguments(Call const& call, Context const& context) { return {call, context}; }
};

}  // namespace pytest_cutlass::fused
