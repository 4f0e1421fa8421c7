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
  warp.agent = std::exchange(block.cluster.agents, block.cluster.agents + 2);
}

inline void start_tracking(Cluster& cluster) {
  Grid& grid = cluster.grid;
  Clock const blank{cluster.number = ++grid.started_clusters, Clock::Times(cluster.agents)};
  cluster.gathered = cluster.released = blank;
  for (Block& block : cluster.blocks) {
    auto const name = [index = block.index, start = grid.job.shared_start](Word at) {
      return text("byte ", at - start, " of the shared memory of ", name_of(index));
    };
    block.shadow = shadow_of(Memory::kShared, ++grid.tracker->shadows, block.shared.data(),
                             block.shared.size(), name);
    block.exited = blank;
    for (Warp& warp : block.warps) warp.clock = warp.observed[0] = warp.observed[1] = blank;
  }
}

// Some warp of the block must have known that the others of the cluster were done with it.
inline void track_exit(Block& block) {
  Grid& grid = block.cluster.grid;
  if (!block.shadow || block.cluster.blocks.size() == 1) return;
  Ref<Access> const exit = begin_access(*grid.doing.warp);
  grid.tracker->current.clock = &block.exited;
  auto const& cells = block.shadow->cells;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!cells[i] || (i && cells[i] == cells[i - 1])) continue;
    for (auto const& entry : cells[i]->entries) {
      if (entry.access->block == block.index || entry.access->has_ended(block.exited, entry.use))
        continue;
      grid.tracker->report(Cause::kExited, *block.shadow, i * kCell + __builtin_ctz(entry.bytes),
                           entry, {exit, Use::kWrite, 0});
    }
  }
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
  if (cluster.grid.tracker) start_tracking(cluster);
}

inline void exit_lanes(Warp& warp) {
  warp.live &= ~warp.active;
  warp.block.exited.join(warp.clock);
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
    track_exit(block);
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
