// What the parts of the fused kernel share: its tile, its shared memory and its order of tiles.
// The two macros come from the command line.
#pragma once

#include "ops/fused/call.cuh"
#include "ops/ring.cuh"

#include "cute/arch/cluster_sm90.hpp"
#include "cute/arch/copy_sm90_tma.hpp"
#include "cutlass/fast_math.h"

namespace pytest_cutlass::fused {

constexpr int kWarpgroup = 128, kWarps = kWarpgroup / 32;
constexpr int kMultipliers = 2;  // warpgroups
constexpr int kOwnColumns = 64;  // of each
constexpr int kTileM = FUSED_TILE_M, kTileN = kMultipliers * kOwnColumns;
constexpr int kCluster = 2;  // blocks side by side, which share their x
constexpr int kStages = FUSED_STAGES;
constexpr int kLine = 128;  // bytes: the width of TMA's swizzle, and so of a K tile of x
constexpr int kRoundBytes = 4096, kRoundBuffers = 3;  // d leaves a warpgroup in rounds
constexpr int kBandTiles = 8;

template <class Element>
constexpr int kTileK = kLine / sizeof(Element);
// A row of y's tile has one more piece, since it may start anywhere in its first. tf32's has two,
// so that the four rows that a warp reads at once start 32 bytes apart in the banks, as f16's do.
template <class Element>
constexpr int kRowBytes = kTileN * sizeof(Element) + kPiece * sizeof(Element) / 2;
template <class Element>
constexpr int kRoundRows = kRoundBytes / (kOwnColumns * sizeof(Element));

template <class Element>
struct Shared {
  char x[kStages][kTileM * kLine];
  char d[kMultipliers][kRoundBuffers][kRoundBytes];
  char y[kStages][kTileK<Element>][kRowBytes<Element>];
  Barriers ring[kStages];
};

struct Params {
  CUtensorMap x, y, d;
  Call call;
  int64_t y_begin, y_end;  // the addresses of the pieces that its elements lie in
  bool has_d_map;

  // Where element (k, n) of the padded matrix would be, if y reached that far.
  template <class Element>
  __host__ __device__ int64_t address(int k, int n) const {
    int64_t const row = k - call.window.top, column = n - call.window.left;
    return int64_t(call.b.data) + (row * call.b.strides[kRow] + column) * int(sizeof(Element));
  }
};

// Calls action(m, n) with the corner of each of this block's tiles. Clusters go down a band of
// rows and then across it, so that a wave is near a square, whose operands L2 holds.
template <class Action>
__device__ void for_each_tile(Call const& call, Action action) {
  int const down = cutlass::ceil_div(call.m, kTileM);
  int const across = cutlass::ceil_div(call.n, kCluster * kTileN);
  for (int tile = blockIdx.x / kCluster; tile < down * across; tile += gridDim.x / kCluster) {
    int const first = tile / (kBandTiles * across) * kBandTiles, in_band = tile - first * across;
    int const height = min(kBandTiles, down - first);
    action((first + in_band % height) * kTileM,
           (in_band / height * kCluster + int(blockIdx.x % kCluster)) * kTileN);
  }
}

}  // namespace pytest_cutlass::fused
