// What the blocks of a cluster know of each other, and their common barrier.
#pragma once

#include "lanes.h"
#include "memory.h"

namespace simulator {

// Also due when a warp exits, since the barrier does not wait for those.
inline void complete_if_full(Cluster& cluster) {
  for (Block const& block : cluster.blocks) {
    for (Warp const& warp : block.warps) {
      if (warp.live && !warp.is_at_cluster_barrier) return;
    }
  }
  for (Block& block : cluster.blocks) cluster.gathered.join(block.exited);
  cluster.released = cluster.gathered;
  for (Block& block : cluster.blocks) {
    for (Warp& warp : block.warps) {
      warp.is_at_cluster_barrier = false;
      if (!warp.has_arrived_for_cluster) warp.clock.join(cluster.released);  // it is waiting
    }
  }
  ++cluster.barrier_phase;
}

inline Action arrive_at_cluster_barrier(Instruction const& instruction) {
  return [is_relaxed = instruction.has("relaxed")](Warp& warp) {
    if (!gather(warp, kAllLanes)) return;
    if (warp.is_at_cluster_barrier)
      fail("it arrives twice at the cluster's barrier, with no wait between");
    warp.is_at_cluster_barrier = true;
    warp.has_arrived_for_cluster = true;
    Cluster& cluster = warp.block.cluster;
    Stamp const always{cluster.number, 0, 0};
    join(cluster.gathered, is_relaxed ? relaxed(warp, warp.fenced[0], always) : &warp.clock);
    complete_if_full(cluster);
  };
}

inline void wait_for_cluster(Warp& warp) {
  if (!gather(warp, kAllLanes)) return;
  if (!std::exchange(warp.has_arrived_for_cluster, false)) {
    fail("a deadlock: it waits for the cluster's barrier, at which it has not arrived");
  }
  if (!warp.is_at_cluster_barrier) return warp.clock.join(warp.block.cluster.released);
  sleep_on(warp, warp.block.cluster.barrier_phase);
  note_wait(warp, [] { return "the cluster's barrier"; });
}

inline Action map_address(Instruction const& instruction) {
  return lanewise<2>(instruction, [](Word address, Word rank) {
    return (address & ~(low_bits(8) << kRankShift)) | field(rank, 0, 8) << kRankShift;
  });
}

inline Rows const kClusterRows = {
    {"%cluster_ctarank", SPECIAL(warp.block.rank)},
    {"%cluster_nctarank", SPECIAL(volume(warp.block.cluster.shape))},
    {"%cluster_ctaid x|y|z", SPECIAL(warp.block.index[axis] % warp.block.cluster.shape[axis])},
    {"%cluster_nctaid x|y|z", SPECIAL(warp.block.cluster.shape[axis])},
    {"%clusterid x|y|z", SPECIAL(warp.block.index[axis] / warp.block.cluster.shape[axis])},
    {"%nclusterid x|y|z", SPECIAL(job.grid[axis] / warp.block.cluster.shape[axis])},
    {"mapa shared::cluster? u32|u64", map_address},
    {"barrier cluster arrive relaxed|release? aligned?", arrive_at_cluster_barrier},
    {"barrier cluster wait acquire? aligned?", [](auto&) -> Action { return wait_for_cluster; }},
};

}  // namespace simulator
