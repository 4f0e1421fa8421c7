// The jobs that make a grid, and the tiles of a topology.
#pragma once

#include "ops/voxel/queue.cuh"
#include "ops/voxel/schedule.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace pytest_cutlass::voxel {

// Waits for the GPU, since the count of leaves sizes the grid.
template <class Tag>
void take_census(Queue<Tag>& queue) {
  Construction const& work = queue.construction;
  queue.fill(work.claims, (2 << work.claim_bits) + sizeof(Census) / sizeof(int), kAbsent);
  queue.each(queue.topology.source.voxels, CountLeaves{queue.topology.source, work});
  if (!queue.is_dry) {
    cudaMemcpyAsync(queue.census, work.census(), sizeof(Census), cudaMemcpyDeviceToHost,
                    queue.stream);
    cudaStreamSynchronize(queue.stream);
  }
}

template <class Tag>
void make_grid(Queue<Tag>& queue) {
  Grid const& grid = queue.topology.source;
  Construction const& work = queue.construction;
  queue.each(grid.leaves, EncodeLeaf{grid, work});
  queue.apply([&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(workspace, bytes, work.codes, work.sorted_codes,
                                          grid.leaves, 0, kCodeBits + work.claim_bits,
                                          queue.stream);
  });
  queue.fill(grid.slots, grid.slot_count, kAbsent);
  queue.fill(grid.words, grid.leaves * kLeafWords, 0);
  queue.each(grid.leaves, EnterLeaf{grid, work});
  queue.each(grid.voxels, MarkVoxel{grid});
  queue.apply([&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::InclusiveScan(workspace, bytes, grid.words, grid.words, AddCounts{},
                                          grid.leaves * kLeafWords, queue.stream);
  });
  queue.each(grid.voxels, PlaceVoxel{grid});
}

template <class Tag>
void make_tiles(Queue<Tag>& queue) {
  Topology const& topology = queue.topology;
  Sorting const& sorting = queue.sorting;
  Tiles const& tiles = queue.tiles;
  int const count = count_tiles(topology);
  queue.each(topology.target.voxels, KeyRow{topology, sorting});
  queue.apply([&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, sorting.keys, sorting.sorted_keys,
                                           topology.target.rows, tiles.outputs,
                                           topology.target.voxels, 0, 32, queue.stream);
  });
  queue.fill(tiles.live, count * topology.tap_words() * kSlabs, 0);
  queue.each(count * kTileRows, TabulateRow{topology, sorting, tiles});
  if constexpr (Tag::kHasWgmma) {
    if (count > tiles.blocks) {
      queue.launch(deal_tiles<Tag>, {1, tiles.blocks, kDealingBytes}, topology, tiles);
    } else {
      queue.launch(deal_slabs<Tag>, {1, tiles.blocks * kSlabs, kDealingBytes}, topology, tiles);
    }
  }
}

}  // namespace pytest_cutlass::voxel
