// A persistent, warp-specialised sm90 GEMM that pads and transforms y on its way to the tensor cores.
//
// It computes the transposed product, so that y is wgmma's register operand. A tile of d is 256
// rows by 128 columns, and K goes by in stages of 128 bytes of x.
// - One warpgroup loads. x comes by TMA, half from each block of a cluster of two. TMA cannot take
//   y, whose rows start anywhere, so cp.async brings the aligned pieces that overlap each row.
// - Two warpgroups multiply 64 columns each. They pick y's elements out of those pieces, transform
//   them, and put the border in place of what lies outside y.
#pragma once

#include "fused_store.cuh"

#include "cute/tensor.hpp"
#include "cutlass/arch/reg_reconfig.h"

namespace pytest_cutlass::fused {

constexpr int kThreads = (kMultipliers + 1) * kWarpgroup;
constexpr int kMultiplierRegisters = 224, kLoaderRegisters = 56;

// One piece of a row of y's tile, and the same piece of every row whose number differs by a
// multiple of 16 bytes' worth of elements: whatever the pitch, those rows are aligned alike.
template <class Element>
struct Piece {
  uintptr_t from;
  int bytes = 0;  // up to the end of y's row; none if the piece holds nothing of y

  __device__ Piece(Params const& params, int k, int n, int piece) {
    Window const& window = params.call.window;
    uintptr_t const start = params.address<Element>(k, n);
    from = start / kPiece * kPiece + piece * kPiece;
    int const first = max(window.left - n, 0), last = min(window.left + window.columns - n, kTileN);
    int64_t const before = from - start;
    if (first < last && before + kPiece > int64_t(first) * int(sizeof(Element))) {
      bytes = max(0l, min(long(kPiece), int64_t(last) * int(sizeof(Element)) - before));
    }
  }

  // From row `k` of the padded matrix, and from every `Step`th after it.
  template <int Count, int Step>
  __device__ void copy(char* to, Window const& window, int k, int64_t pitch) const {
    uint32_t const shared = cute::cast_smem_ptr_to_uint(to);
    auto const one = [&](int row, int bytes) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :
                   : "r"(shared + row * kRowBytes<Element>), "l"(from + row * pitch), "r"(bytes));
    };
    if (bytes == kPiece && window.has_rows(k, k + (Count - 1) * Step)) {
      CUTLASS_PRAGMA_UNROLL
      for (int row = 0; row < Count * Step; row += Step) {
        one(row, kPiece);
      }
    } else if (bytes) {
      CUTLASS_PRAGMA_NO_UNROLL
      for (int row = 0; row < Count * Step; row += Step) {
        if (window.has_row(k + row)) {
          one(row, bytes);
        }
      }
    }
  }
};

template <class Element>
__device__ void load(Params const& params, Shared<Element>& shared) {
  constexpr int kDepth = kTileK<Element>, kPieces = kTileN * sizeof(Element) / kPiece;
  constexpr int kRowsAtOnce = kWarpgroup / kPieces, kOwnRows = kTileM / kCluster;
  Call const& call = params.call;
  int const thread = threadIdx.x % kWarpgroup, own_row = thread / kPieces;
  int const own_x = blockIdx.x % kCluster * kOwnRows;
  int64_t const pitch = call.b.strides[kRow] * sizeof(Element);
  Cursor<kStages> to{shared.ring};
  for_each_tile(call, [&](int m, int n) {
    Piece<Element> piece(params, own_row, n, thread % kPieces), extra(params, thread, n, kPieces);
    for (int k = 0; k < call.k; k += kDepth, to.advance()) {
      uint64_t* const full = to.await_empty();
      if (thread == 0) {
        cutlass::arch::ClusterTransactionBarrier::arrive_and_expect_tx(full, sizeof shared.x[0]);
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&params.x, full, (1 << kCluster) - 1,
                                               uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                               shared.x[to.stage] + own_x * kLine, k, m + own_x);
      }
      auto& rows = shared.y[to.stage];
      piece.template copy<kDepth / kRowsAtOnce, kRowsAtOnce>(
          rows[own_row] + thread % kPieces * kPiece, call.window, k + own_row, pitch);
      if (thread < kDepth) {
        extra.template copy<1, 1>(rows[thread] + kPieces * kPiece, call.window, k + thread, pitch);
      }
      cutlass::arch::cpasync_barrier_arrive_noinc(full);
      piece.from += kDepth * pitch;
      extra.from += kDepth * pitch;
    }
  });
  cute::cp_async_wait<0>();
}

// A thread's part of wgmma's register operand. Each of an instruction's four words has `kPacked`
// neighbours along K. The odd words are 8 columns on, and the last two half an instruction's K.
template <class Element, class Transform>
struct Picker {
  static constexpr int kPacked = 4 / sizeof(Element), kStepK = 8 * kPacked;
  using Word = cutlass::Array<Element, kPacked>;

  Call const& call;
  int const own_k = threadIdx.x % 4 * kPacked;
  int const own_column = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  int offsets[kPacked];  // into a stage
  Word border;
  uint32_t in_columns[2];  // all ones or none

  __device__ explicit Picker(Params const& params) : call(params.call) {
    border.fill(cutlass::NumericConverter<Element, float>{}(call.border));
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kPacked; ++i) {
      int const start = params.address<Element>(own_k + i, 0) % kPiece;
      offsets[i] = (own_k + i) * kRowBytes<Element> + start + own_column * sizeof(Element);
    }
  }

  __device__ void start_tile(int n) {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < 2; ++i) {
      in_columns[i] = call.window.has_column(n + own_column + 8 * i) ? ~0u : 0;
      cute::warpgroup_fence_operand(in_columns[i]);  // or the compiler branches around each word
    }
  }

  // `k` starts the stage. Unless it `IsAtEdge`, all its rows are y's.
  template <bool IsAtEdge>
  __device__ uint32_t word(char const* stage, int k, int step, int index) const {
    int const row = step * kStepK + index / 2 * kStepK / 2;
    char const* const corner = stage + row * kRowBytes<Element> + index % 2 * 8 * sizeof(Element);
    cutlass::Array<Stored<Element>, kPacked> y;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kPacked; ++i) {
      y[i] = *reinterpret_cast<Stored<Element> const*>(corner + offsets[i]);
    }
    uint32_t of_y = in_columns[index % 2], outside = bits(border);
    if constexpr (IsAtEdge) {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kPacked; ++i) {
        int const at = k + row + own_k + i;
        uint32_t const others = ~(~0u >> (32 - 32 / kPacked) << 16 * i);
        of_y &= call.window.has_row(at) ? ~0u : others;
        outside &= at < call.k ? ~0u : others;  // x is zero there, but the border may be infinite
      }
    }
    return bits(transformed<Element, Transform>(y)) & of_y | outside & ~of_y;
  }

  __device__ static uint32_t bits(Word const& word) {
    return reinterpret_cast<uint32_t const&>(word);
  }
};

template <class Element, class Transform>
__device__ void multiply(Params const& params, Shared<Element>& shared, int group) {
  using namespace cute;
  using Picking = Picker<Element, Transform>;
  using Extents = Shape<Int<kOwnColumns>, Int<kTileM>, Int<kTileK<Element>>>;
  constexpr int kSteps = kTileK<Element> / Picking::kStepK;
  Call const& call = params.call;
  auto mma = make_tiled_mma(GMMA::rs_op_selector<Element, Element, float, Extents>());
  auto const x = mma.get_slice(0).partition_fragment_B(
      make_tensor(make_smem_ptr<Element>(shared.x),
                  tile_to_shape(GMMA::Layout_K_SW128_Atom<Element>{},
                                append(take<1, 3>(Extents{}), Int<kStages>{}))));
  auto words = make_tensor<uint32_t>(Shape<_4, _1, Int<kSteps>>{});
  auto const y = recast<Element>(words);
  auto sums = partition_fragment_C(mma, take<0, 2>(Extents{}));
  Picking picker(params);
  Store<Element> store{params, shared.d[group], group};
  Cursor<kStages> from{shared.ring};
  // Each warp tells each block of the cluster, since both write to a stage.
  auto const release_previous = [&](bool exists) {
    unsigned const lane = threadIdx.x % 32;
    __syncwarp();
    shared.ring[(from.stage ? from.stage : kStages) - 1].empty.arrive(lane,
                                                                      exists & (lane < kCluster));
  };

  // Each instruction's operand is made while the one before it runs.
  auto const stage = [&](int k, auto is_at_edge) {
    CUTE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      CUTE_UNROLL
      for (int i = 0; i < 4; ++i) {
        words(i, 0, step) = picker.template word<is_at_edge>(*shared.y[from.stage], k, step, i);
        warpgroup_fence_operand(words(i, 0, step));
      }
      warpgroup_arrive();
      gemm(mma, y(_, _, step), x(_, _, step, from.stage), sums);
      mma.accumulate_ = GMMA::ScaleOut::One;
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      if (step == 0) {
        release_previous(k > 0);
      }
    }
  };
  for_each_tile(call, [&](int m, int n) {
    picker.start_tile(n);
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    warpgroup_fence_operand(sums);
    for (int k = 0; k < call.k; k += kTileK<Element>, from.advance()) {
      from.await_full();
      bool const is_inside = call.window.has_rows(k, k + kTileK<Element> - 1);
      is_inside ? stage(k, false_type{}) : stage(k, true_type{});
    }
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    release_previous(true);
    store(sums, m, n + group * kOwnColumns);
  });
  tma_store_wait<0>();
}

template <class Tag, class Transform>
__global__ __launch_bounds__(kThreads, 1) __cluster_dims__(kCluster, 1, 1)
void product(__grid_constant__ Params const params) {
  using Element = typename Tag::Element;
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<Element>*>(memory);
  if (threadIdx.x < kStages) {
    shared.ring[threadIdx.x].full.init(kWarpgroup + 1);
    shared.ring[threadIdx.x].empty.init(kCluster * kMultipliers * kWarps);
    cutlass::arch::fence_barrier_init();
  }
  cute::cluster_sync();
  if (int const group = __shfl_sync(~0u, threadIdx.x / kWarpgroup, 0); group < kMultipliers) {
    cutlass::arch::warpgroup_reg_alloc<kMultiplierRegisters>();
    multiply<Element, Transform>(params, shared, group);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<kLoaderRegisters>();
    load(params, shared);
  }
  cute::cluster_sync();  // the other block may yet arrive at this one's barriers
}

}  // namespace pytest_cutlass::fused
