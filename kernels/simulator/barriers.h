// A block's 16 named barriers. They count whole warps.
#pragma once

#include "paths.h"

namespace simulator {

inline int threads_expected(Block const& block, NamedBarrier const& barrier) {
  return barrier.expected ? barrier.expected : block.live_warps * kLanes;
}

// Also due when a warp exits, since that lowers the count of a barrier for the whole block.
inline void complete_if_full(Block& block, NamedBarrier& barrier) {
  if (!barrier.arrived || barrier.arrived < threads_expected(block, barrier)) return;
  for (auto const& action : barrier.on_completion) action();
  if (barrier.clock && !barrier.expected) barrier.clock->join(block.exited);
  for (Warp* warp : barrier.waiters) warp->clock.join(*barrier.clock);
  barrier = {barrier.phase + 1};
}

inline Action arrive_at_barrier(Instruction const& instruction) {
  bool const reduces = instruction.has("red"), waits = !instruction.has("arrive");
  bool const has_count = instruction.operands.size() == 2u + 2 * reduces;
  Slot const number = instruction.slot(reduces), count = instruction.slot(reduces + has_count);
  Slot const result = instruction.slot(0), vote = instruction.slot(instruction.operands.size() - 1);
  char const reduction = reduces ? instruction.first("and|or|popc")[0] : 0;
  return [=](Warp& warp) {
    if (!gather(warp, kAllLanes)) return;
    uint32_t const id = warp.uniform(number), expected = has_count ? warp.uniform(count) : 0;
    Block& block = warp.block;
    if (id >= block.barriers.size()) fail("it uses barrier ", id, " of ", block.barriers.size());
    if (has_count && (!expected || expected % kLanes))
      fail("it gives a barrier ", expected, " threads");
    NamedBarrier& barrier = block.barriers[id];
    int const before = threads_expected(block, barrier);
    barrier.expected = expected;
    if (barrier.arrived && threads_expected(block, barrier) != before) {
      fail("it gives barrier ", id, " ", threads_expected(block, barrier),
           " threads, and others gave it ", before);
    }
    barrier.arrived += kLanes;
    if (warp.grid.tracker) {
      barrier.clock ? barrier.clock->join(warp.clock) : void(barrier.clock = warp.clock);
      if (waits) barrier.waiters.push_back(&warp);
    }
    if (reduces) {
      barrier.votes += __builtin_popcount(warp.active);
      barrier.ayes += __builtin_popcount(warp.active & lanes_where(warp[vote]));
      barrier.on_completion.push_back(
          [&barrier, &out = warp[result], reduction, lanes = warp.active] {
            int const ayes = barrier.ayes;
            Word const value = reduction == 'p'   ? ayes
                               : reduction == 'a' ? ayes == barrier.votes
                                                  : ayes > 0;
            each(lanes, [&](int lane) { out[lane] = value; });
          });
    }
    if (waits) {
      sleep_on(warp, barrier.phase);
      note_wait(warp, [&block, id] {
        auto const& awaited = block.barriers[id];
        return text("barrier ", id, ", which ", awaited.arrived, " of ",
                    threads_expected(block, awaited), " threads have reached");
      });
    }
    complete_if_full(block, barrier);
  };
}

inline Rows const kBarrierRows = {
    {"bar|barrier cta? sync|arrive aligned?", arrive_at_barrier},
    {"bar|barrier cta? red and|or|popc aligned? pred|u32", arrive_at_barrier},
};

}  // namespace simulator
