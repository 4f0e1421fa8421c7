// Which thread block of the wgmma kernel takes which slabs. A slab costs by its live taps, and
// those of one input differ tenfold. Each kernel here runs as one block.
#pragma once

#include "ops/voxel/tiles.cuh"

namespace pytest_cutlass::voxel {

constexpr int kMostBlocks = 256;
constexpr int kMostSlabs = kSlabs * kMostBlocks;  // of one round
constexpr int kDealingBytes = kMostSlabs * sizeof(int);

extern __shared__ __align__(16) int dealing[];

__device__ inline int live_taps(Topology const& topology, Tiles const& tiles, int slab, int count) {
  int taps = 0;
#pragma unroll 4
  for (int word = 0; word < count * topology.tap_words(); ++word) {
    taps += __popc(__ldg(tiles.live + slab * topology.tap_words() + word));
  }
  return taps;
}

// How many of the keys, which all differ, are greater.
__device__ inline int rank_among(int const* keys, int count, int key) {
  int greater = 0;
#pragma unroll 12
  for (int other = 0; other < count; ++other) {
    greater += unsigned(key - keys[other]) >> 31;
  }
  return greater;
}

// For many rounds, with one thread a block. A round keeps its tiles, which share inputs, but the
// costliest goes to the block with the least work so far. The last round is dealt first, since it
// leaves some idle.
template <class Tag>
__global__ void deal_tiles(Topology topology, Tiles tiles) {
  constexpr int kTileCost = 8;  // its start and its stores, in taps of one slab
  int *const costs = dealing, *const loads = costs + kMostBlocks;
  int* const by_cost = loads + kMostBlocks;
  int const own = threadIdx.x, blocks = blockDim.x;
  auto const cost_in = [&](int round) {
    int const tile = round * blocks + own;
    bool const exists = tile >= 0 && tile < count_tiles(topology);
    return exists ? kTileCost + live_taps(topology, tiles, tile * kSlabs, kSlabs) : 0;
  };
  int round = (count_tiles(topology) - 1) / blocks, load = 0, cost = cost_in(round);
  for (; round >= 0; --round) {
    int const own_cost = costs[own] = cost * kMostBlocks + own;
    int const own_load = loads[own] = load * kMostBlocks + own;
    __syncthreads();
    cost = cost_in(round - 1);
    by_cost[rank_among(costs, blocks, own_cost)] = own_cost;
    int const lighter = blocks - 1 - rank_among(loads, blocks, own_load);
    __syncthreads();
    int const dealt_cost = by_cost[lighter] / kMostBlocks;
    int const first = (round * blocks + by_cost[lighter] % kMostBlocks) * kSlabs;
    load += dealt_cost;
    tiles.schedule[round * blocks + own] = dealt_cost ? int4{first, first + 1, first + 2, first + 3}
                                                      : int4{kAbsent, kAbsent, kAbsent, kAbsent};
  }
}

// For one round, which lasts as long as its slowest tile: the costliest slabs get the cheapest
// company. With a thread for each place in a tile.
template <class Tag>
__global__ __launch_bounds__(kMostSlabs) void deal_slabs(Topology topology, Tiles tiles) {
  int* const costs = dealing;
  int const slab = threadIdx.x, blocks = tiles.blocks;
  bool const exists = slab < count_tiles(topology) * kSlabs;
  costs[slab] = (exists ? 1 + live_taps(topology, tiles, slab, 1) : 0) * kMostSlabs + slab;
  __syncthreads();
  int const rank = rank_among(costs, blockDim.x, costs[slab]), quartile = rank / blocks;
  int const block = quartile ? blocks - 1 - rank % blocks : rank;
  int const place = 0x1320 >> 4 * quartile & 3;  // the first and the last share a warpgroup
  reinterpret_cast<int*>(tiles.schedule + block)[place] = exists ? slab : kAbsent;
}

}  // namespace pytest_cutlass::voxel
