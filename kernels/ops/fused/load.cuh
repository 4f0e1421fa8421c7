// The fused kernel's loads, all by TMA. Each block of a cluster fetches half of x's tile for both.
//
// A tensor map can describe y only if its rows are aligned. Otherwise each row comes by a bulk
// copy of the aligned pieces that overlap it, with whatever else they hold.
#pragma once

#include "ops/fused/tiles.cuh"

namespace pytest_cutlass::fused {

template <bool IsAligned>
constexpr int kLoaders = IsAligned ? 1 : kWarps;  // threads, each in a warp of its own

// `Count` rows, of which the first starts at `from`. Returns the bytes on their way.
template <class Element, int Count>
__device__ int load_rows(Params const& params, int64_t from, char* to, uint64_t* full) {
  constexpr int kBytes = kTileN * sizeof(Element) + kPiece;
  int64_t const pitch = params.call.b.strides[kRow] * sizeof(Element);
  auto const copy = [&](int64_t start, int row, int skipped, int bytes) {
    cute::SM90_BULK_COPY_G2S::copy(reinterpret_cast<char const*>(start) + skipped, full,
                                   to + row * kRowBytes<Element> + skipped, bytes);
  };
  if (from >= params.y_begin && from + (Count - 1) * pitch + kBytes <= params.y_end) {
    CUTLASS_PRAGMA_UNROLL
    for (int row = 0; row < Count; ++row, from += pitch) {
      copy(from & -kPiece, row, 0, kBytes);
    }
    return Count * kBytes;
  }
  int total = 0;
  CUTLASS_PRAGMA_NO_UNROLL
  for (int row = 0; row < Count; ++row, from += pitch) {
    int64_t const start = from & -kPiece;
    int64_t const first = max(start, params.y_begin), last = min(start + kBytes, params.y_end);
    if (first < last) {
      copy(start, row, first - start, last - first);
      total += last - first;
    }
  }
  return total;
}

template <class Element, bool IsAligned>
__device__ void load(Params const& params, Shared<Element>& shared, int loader) {
  constexpr int kOwnY = kTileK<Element> / kLoaders<IsAligned>, kOwnX = kTileM / kCluster;  // rows
  constexpr auto kHint = uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL);
  Call const& call = params.call;
  int const first_x = blockIdx.x % kCluster * kOwnX, first_y = loader * kOwnY;
  Cursor<kStages> to{shared.ring};
  for_each_tile(call, [&](int m, int n) {
    for (int k = 0; k < call.k; k += kTileK<Element>, to.advance()) {
      uint64_t* const full = to.await_empty();
      char* const y = shared.y[to.stage][first_y];
      int bytes = 0;
      if (loader == 0) {
        char* const x = shared.x[to.stage] + first_x * kLine;
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&params.x, full, (1 << kCluster) - 1, kHint, x, k,
                                               m + first_x);
        bytes = sizeof shared.x[0];
      }
      if constexpr (IsAligned) {
        cute::SM90_TMA_LOAD_2D::copy(&params.y, full, kHint, y, n, k - call.window.top);
        bytes += sizeof shared.y[0];
      } else {
        int64_t const from = params.address<Element>(k + first_y, n);
        bytes += load_rows<Element, kOwnY>(params, from, y, full);
      }
      cutlass::arch::ClusterTransactionBarrier::arrive_and_expect_tx(full, bytes);
    }
  });
}

}  // namespace pytest_cutlass::fused
