// Launches the kernel of wgmma.cuh. Its `Tag` names the operands' `Element`.
#pragma once

#include "ops/fused/wgmma.cuh"

#include "cutlass/cuda_host_adapter.hpp"

namespace pytest_cutlass::fused {

struct Extents {
  int rows, columns;
};

// Of a row-major matrix. A box of one line's width is swizzled. tf32 is rounded as it is loaded.
template <class Element>
bool map_for_tma(CUtensorMap& map, Tensor const& matrix, Extents whole, Extents box) {
  cuuint64_t const extents[]{cuuint64_t(whole.columns), cuuint64_t(whole.rows)};
  cuuint64_t const pitch = matrix.strides[kRow] * sizeof(Element);
  cuuint32_t const sides[]{cuuint32_t(box.columns), cuuint32_t(box.rows)}, steps[]{1, 1};
  bool const is_line = box.columns * sizeof(Element) == kLine;
  return CUDA_SUCCESS ==
         CUTLASS_CUDA_DRIVER_WRAPPER_CALL(cuTensorMapEncodeTiled)(
             &map, cute::TMA::to_CUtensorMapDataType<Element>(), 2u, matrix.data, extents, &pitch,
             sides, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             is_line ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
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
      auto const [top, left, rows, columns] = call.window;
      if (rows && columns) {
        int64_t const end = params_.address<Element>(top + rows - 1, left + columns);
        params_.y_begin = int64_t(call.b.data) & -kPiece;
        params_.y_end = (end + kPiece - 1) & -kPiece;
        is_aligned_ = has_aligned_rows<Element>(call.b) && columns == call.n &&
                      call.b.strides[kRow] >= columns;
      }
      params_.has_d_map = can_store_by_tma<Element>(call);
      using Value = Stored<Element>;
      constexpr int kDepth = kTileK<Element>;
      Extents const x_box{kTileM / kCluster, kDepth}, d_box{kRoundRows<Element>, kDepth};
      Extents const y_box{kDepth, kRowBytes<Element> / sizeof(Element)};
      bool const are_mapped =
          map_for_tma<Element>(params_.x, call.a, {call.m, call.k}, x_box) &&
          (!is_aligned_ || map_for_tma<Value>(params_.y, call.b, {rows, columns}, y_box)) &&
          (!params_.has_d_map || map_for_tma<Value>(params_.d, call.d, {call.m, call.n}, d_box));
      return are_mapped ? cutlass::Status::kSuccess : cutlass::Status::kErrorInternal;
    }

    cutlass::Status run(cudaStream_t stream) {
      Transforms::visit(params_.call.transform, [&](auto transform) {
        using Chosen = decltype(transform);
        auto* const kernel = is_aligned_ ? product<Tag, Chosen, true> : product<Tag, Chosen, false>;
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
        kernel<<<blocks_, kThreads, shared_bytes, stream>>>(params_);
      });
      return last_launch();
    }

   private:
    Params params_{};
    int blocks_ = 0;
    bool is_aligned_ = false;
  };

  static Request arguments(Call const& call, Context const& context) { return {call, context}; }
};

}  // namespace pytest_cutlass::fused
