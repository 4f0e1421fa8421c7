// The output rows as tiles of slabs, with the input row of each tap: what the kernels walk.
//
// A slab multiplies only the taps that one of its rows has. So rows are sorted by which of the
// nearest 27 inputs they have, within windows of positions whose inputs stay in L2.
#pragma once

#include "ops/voxel/grid.cuh"

namespace pytest_cutlass::voxel {

constexpr int kSlabRows = 64;  // one wgmma
constexpr int kSlabs = 4;
constexpr int kTileRows = kSlabs * kSlabRows;
constexpr int kNearTaps = 27;

__host__ __device__ inline int count_tiles(Topology const& topology) {
  return (topology.target.voxels + kTileRows - 1) / kTileRows;
}

__device__ inline int lowest(unsigned bits) { return __ffs(bits) - 1; }

__device__ inline void prefetch(void const* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

struct Tiles {
  int* outputs;    // [slabs, kSlabRows]: rows, or kAbsent
  int* inputs;     // [slabs, taps, kSlabRows]: rows, or kAbsent
  unsigned* live;  // [slabs, tap words]: a bit for each tap
  int4* schedule;  // [rounds, blocks]: the slabs of a tile, or kAbsent in the last round
  int blocks;      // of the wgmma kernel, which alone reads the schedule
};

// Each has an element for each voxel of the target.
struct Sorting {
  int* near;       // by row: a bit for each near input
  unsigned* keys;  // by position
  unsigned* sorted_keys;
  int window_bits;  // a window has 2^window_bits positions
};

// 0 for an offset that is not near.
__device__ inline int near_bit(int3 offset) {
  bool const is_near = abs(offset.x) <= 1 && abs(offset.y) <= 1 && abs(offset.z) <= 1;
  return is_near ? 1 << (9 * offset.x + 3 * offset.y + offset.z + kNearTaps / 2) : 0;
}

// For each position of the target.
struct KeyRow {
  Topology topology;
  Sorting sorting;

  __device__ void operator()(int position) const {
    int const row = topology.target.rows[position];
    Taps const taps(min(topology.kernel_size, 3), topology.is_transposed);
    Neighbours const neighbours(topology, row, taps);
    int near = 0;
#pragma unroll
    for (int tap = 0; tap < kNearTaps; ++tap) {
      int3 const offset{tap / 9 - 1, tap / 3 % 3 - 1, tap % 3 - 1};
      bool const is_tap = min(offset.x, min(offset.y, offset.z)) >= taps.least &&
                          max(offset.x, max(offset.y, offset.z)) <= taps.most;
      near |= is_tap && neighbours.position(offset) != kAbsent ? near_bit(offset) : 0;
    }
    // Its place in the Gray code, where masks that follow each other differ least.
    int rank = near;
    for (int shift = 1; shift < kNearTaps; shift *= 2) {
      rank ^= rank >> shift;
    }
    int64_t const window = position >> sorting.window_bits;
    int const surplus_bits = kNearTaps - __clz((topology.target.voxels - 1) >> sorting.window_bits);
    sorting.near[row] = near;
    sorting.keys[position] = (window << kNearTaps | rank) >> max(surplus_bits, 0);
  }
};

// For each row of each tile, so warps are whole. The sort has written the outputs that exist.
struct TabulateRow {
  Topology topology;
  Sorting sorting;
  Tiles tiles;

  __device__ void operator()(int index) const {
    int const slab = index / kSlabRows, count = topology.taps();
    bool const exists = index < topology.target.voxels;
    int const row = exists ? tiles.outputs[index] : 0, near = sorting.near[row];
    tiles.outputs[index] = exists ? row : kAbsent;

    int* const inputs = tiles.inputs + int64_t(slab) * count * kSlabRows + index % kSlabRows;
    Taps taps(topology.kernel_size, topology.is_transposed);
    Neighbours const neighbours(topology, row, taps);
    for (int first = 0; first < count; first += 32) {
      unsigned found = 0;
      for (int tap = first; tap < min(first + 32, count); ++tap, taps.advance()) {
        bool const may_be_there = exists && !(near_bit(taps.offset) & ~near);
        int const input = may_be_there ? neighbours.row(taps.offset) : kAbsent;
        inputs[tap * kSlabRows] = input;
        found |= unsigned(input != kAbsent) << tap % 32;
      }
      found = __reduce_or_sync(~0u, found);
      if (index % 32 == 0) {
        atomicOr(tiles.live + slab * topology.tap_words() + first / 32, found);
      }
    }
  }
};

}  // namespace pytest_cutlass::voxel
