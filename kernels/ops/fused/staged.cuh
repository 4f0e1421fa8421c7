// One pass writes pad(transform(y)) to the workspace, and then an emitted GEMM multiplies by it.
//
// The copy is column-major, since wgmma reads tf32 in no other order. A block gathers 16-byte
// pieces of columns with its lanes along y's rows, and writes them with its lanes along K.
#pragma once

#include "ops/fused/call.cuh"
#include "launchers/gemm/gemm_3x.cuh"
#include "launchers/gemm/tile_order.cuh"

namespace pytest_cutlass::fused {

constexpr int kPassThreads = 256, kPassColumns = 64, kPassPieces = 16;  // of a block
constexpr int kPassBytes = kPassColumns * (kPassPieces + 1) * kPiece;   // padded for the banks

template <class Tag, class Transform>
__global__ __launch_bounds__(kPassThreads) void stage(__grid_constant__ Call const call,
                                                      Tensor const copy) {
  using Element = typename Tag::ElementB;
  using Value = Stored<Element>;
  constexpr int kCount = kPiece / sizeof(Value), kEach = kPassColumns * kPassPieces / kPassThreads;
  using Piece = cutlass::AlignedArray<Value, kCount>;
  extern __shared__ __align__(1024) char memory[];
  auto* const tile = reinterpret_cast<Piece(*)[kPassPieces + 1]>(memory);
  int const across = cutlass::ceil_div(call.n, kPassColumns);
  int const first_n = blockIdx.x % across * kPassColumns;
  int const first_k = blockIdx.x / across * kPassPieces * kCount;

  Window const& window = call.window;
  int const column = threadIdx.x % kPassColumns, first_piece = threadIdx.x / kPassColumns * kEach;
  int const n = first_n + column, k = first_k + first_piece * kCount;
  auto const is_in_y = [&](int row) { return window.has_column(n) && window.has_row(k + row); };
  Value const* y = static_cast<Value const*>(call.b.data) +
                   (k - window.top) * call.b.strides[kRow] +
                   (n - window.left) * call.b.strides[kColumn];
  Piece pieces[kEach];
  CUTLASS_PRAGMA_UNROLL
  for (int row = 0; row < kEach * kCount; ++row, y += call.b.strides[kRow]) {
    pieces[row / kCount][row % kCount] = is_in_y(row) ? *y : Value();
  }
  CUTLASS_PRAGMA_UNROLL
  for (int piece = 0; piece < kEach; ++piece) {
    Piece& values = pieces[piece];
    CUTLASS_PRAGMA_UNROLL
    for (uint32_t& word : reinterpret_cast<uint32_t(&)[kPiece / 4]>(values)) {
      word = transformed<Value, Transform>(word);
    }
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = is_in_y(piece * kCount + i) ? Value(values[i]) : Value(call.border);
    }
    tile[column][first_piece + piece] = values;
  }
  __syncthreads();

  CUTLASS_PRAGMA_UNROLL
  for (int turn = 0; turn < kEach; ++turn) {
    int const place = turn * kPassThreads + threadIdx.x, piece = place % kPassPieces;
    int const n = first_n + place / kPassPieces, k = first_k + piece * kCount;
    if (n < call.n && k < call.k) {
      Value* const to = static_cast<Value*>(copy.data) + n * copy.strides[kColumn] + k;
      *reinterpret_cast<Piece*>(to) = tile[place / kPassPieces][piece];
    }
  }
}

template <class Kernel>
struct Staged {
  using Gemm = DenseGemm<Kernel>;
  using Element = typename Kernel::ElementB;
  using Call = fused::Call;
  static constexpr int shared_bytes = Gemm::shared_bytes;

  class Adapter {
   public:
    using Arguments = Request;
    static constexpr int kStages = Gemm::Adapter::kStages;

    // CUTLASS's own would ask for an aligned K, where TMA needs only aligned rows.
    static cutlass::Status can_implement(Request const& request) {
      return request.is_possible<Element>() && can_store_by_tma<Element>(request.call)
                 ? cutlass::Status::kSuccess
                 : cutlass::Status::kErrorInvalidProblem;
    }

    static size_t get_workspace_size(Request const& request) {
      return sizeof(Element) * request.call.n * pitch(request.call);
    }

    cutlass::Status initialize(Request const& request, void* workspace, cudaStream_t stream) {
      GemmCall product = call_ = request.call;
      product.b = copy_ = {workspace, {0, 1, pitch(call_)}};
      product.c = product.d;  // TMA wants a description of it, although it is never read
      auto arguments = Gemm::arguments(product, request.context);
      order_tiles<Kernel>(arguments, product);
      return gemm_.initialize(arguments, nullptr, stream);
    }

    cutlass::Status run(cudaStream_t stream) {
      int const blocks = cutlass::ceil_div(call_.n, kPassColumns) *
                         cutlass::ceil_div(call_.k, int(kPassPieces * kPiece / sizeof(Element)));
      Transforms::visit(call_.transform, [&](auto transform) {
        stage<Kernel, decltype(transform)>
            <<<blocks, kPassThreads, kPassBytes, stream>>>(call_, copy_);
      });
      auto const status = last_launch();
      return status != cutlass::Status::kSuccess ? status : gemm_.run(stream);
    }

   private:
    // Whole sectors of L2, so that TMA reads none twice.
    static int64_t pitch(Call const& call) {
      return cute::round_up(int64_t(call.k), 128 / int(sizeof(Element)));
    }

    Call call_;
    Tensor copy_;
    typename Gemm::Adapter gemm_;
  };

  static Request arguments(Call const& call, Context const& context) { return {call, context}; }
};

}  // namespace pytest_cutlass::fused
