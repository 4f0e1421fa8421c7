// The start of a cluster's blocks, and the exit of their warps.
#pragma once

#include "barriers.h"
#include "clusters.h"
#include "copies.h"
#include "tmem.h"

namespace simulator {

inline void start_warp(Block& block, Mask lanes) {
  Grid& grid = block.cluster.grid;
  Warp& warp = block.warps.emplace_back(
      Warp{grid, block, block.live_warps++, grid.program.constants.data(), lanes});
  if (grid.spare_registers.empty()) {
    Register poison;
    std::memset(&poison, kPoison, sizeof poison);
    grid.spare_registers.emplace_back(grid.program.registers, poison);
  }
  warp.registers = std::move(grid.spare_registers.back());
  grid.spare_registers.pop_back();
  warp.local.assign(grid.job.local_bytes * kLanes, kPoison);
  warp.paths.push_back({0, lanes});
}

inline void start_blocks(Cluster& cluster) {
  Job const& job = cluster.grid.job;
  Triple const first = cluster.grid.take_cluster(cluster.shape);
  for (uint32_t rank = 0; rank < volume(cluster.shape); ++rank) {
    Triple index = unravel(rank, cluster.shape);
    for (int axis = 0; axis < 3; ++axis) index[axis] += first[axis];
    Block& block = cluster.blocks.emplace_back(Block{cluster, int(rank), index});
    auto& busy = cluster.grid.blocks_on_sm;
    block.sm = std::min_element(busy.begin(), busy.end()) - busy.begin();
    ++busy[block.sm];
    block.shared.assign(job.shared_end + sizeof(Word), kPoison);  // `unpack` reads past an element
    for (int left = volume(job.block); left > 0; left -= kLanes)
      start_warp(block, low_bits(std::min(left, kLanes)));
  }
}

inline void exit_lanes(Warp& warp) {
  warp.live &= ~warp.active;
  if (!(warp.path->lanes &= ~warp.active))
    warp.paths.erase(warp.paths.begin() + (warp.path - warp.paths.data()));
  ++warp.grid.changes;
  if (warp.live) return;
  warp.grid.steps_at_last_exit = warp.grid.steps;
  for (Groups* groups : {&warp.copies, &warp.bulk_copies})
    finish_copies(warp, *groups, kAllLanes, kUncommittedToo);
  warp.grid.spare_registers.push_back(std::move(warp.registers));
  Block& block = warp.block;
  if (!--block.live_warps) {
    check_tmem_is_free(block);
    --warp.grid.blocks_on_sm[block.sm];
  }
  for (NamedBarrier& barrier : block.barriers) complete_if_full(block, barrier);
  complete_if_full(block.cluster);
}

inline bool has_finished(Cluster const& cluster) {
  return std::all_of(cluster.blocks.begin(), cluster.blocks.end(), [](Block const& block) {
    return !block.live_warps && block.loads.empty() && block.tensor_work.empty();
  });
}

inline Rows const kBlockRows = {{"ret|exit uni?", [](auto&) -> Action { return exit_lanes; }}};

}  // namespace simulator
