// Happens-before: how accesses get their stamps, and how fences and flags pass clocks on.
//
// A warp's accesses are in order, but what its lanes learn apart they share only when they meet.
// docs/races.md lists where these rules are looser than the ISA's.
// In a launch that is not tracked, nothing here has an effect.
#pragma once

#include "machine.h"

namespace simulator {

inline Stamp stamp_of(Cluster& cluster, Counter& counter, uint32_t time) {
  if (!counter.agent) counter.agent = cluster.agents++;
  return {cluster.number, counter.agent, time};
}

// Makes the running instruction the current access. It ends at once, or when the warp learns that
// the counter has reached `time`, which by default is the counter's next.
inline Access* begin_access(Warp& warp, Unit unit = Unit::kWarp, Counter* counter = nullptr,
                            uint32_t time = 0) {
  Tracker* const tracker = warp.grid.tracker;
  if (!tracker) return nullptr;
  Stamp const start{warp.clock.cluster, warp.agent, warp.clock.times[warp.agent] = ++warp.time};
  Stamp const end = counter ? stamp_of(warp.block.cluster, *counter, time ? time : ++counter->time)
                    : unit == Unit::kWarp ? start
                                          : Stamp();
  auto const access =
      new Access{warp.grid.doing.instruction, warp.block.index, warp.index, unit, start, end};
  access->serial = ++tracker->accesses;
  tracker->current = {access, &warp.clock};
  return access;
}

// The same for work that may be done later, when the warp knows more.
inline Operation begin_operation(Warp& warp, Unit unit, Counter* counter = nullptr) {
  Access* const access = begin_access(warp, unit, counter);
  if (!access) return {};
  auto const moment = new Moment{warp.clock};
  return {access, &moment->clock, moment};
}

// The warp has waited for its own work of one kind.
inline void await(Warp& warp, Counter& counter, uint32_t time) {
  if (warp.grid.tracker) warp.clock.raise(stamp_of(warp.block.cluster, counter, time));
}

inline void touch(Grid& grid, Shadow& shadow, Word offset, Word size, Use use) {
  if (!grid.tracker->current.access) {
    Warp& warp = *grid.doing.warp;
    begin_access(warp);
    if (warp.tmem_loads.time && writes(use) && shadow.memory != Memory::kTensor)
      await(warp, warp.stored_tmem_loads, warp.tmem_loads.time);
  }
  grid.tracker->touch(shadow, offset, size, use);
}

inline void join(Clock& clock, Clock const* other) {
  if (other) clock.join(*other);
}

// What a relaxed signal passes on: only what the warp knew at its last fence of that scope.
inline Clock const* relaxed(Warp& warp, Snapshot const& fenced, std::optional<Stamp> seen) {
  if (Tracker* const tracker = warp.grid.tracker) {
    auto& signal =
        tracker->relaxed_signals[{warp.clock.cluster, warp.agent, warp.grid.doing.instruction}];
    signal.known = warp.clock, signal.released = fenced, signal.seen = seen;
  }
  return fenced.get();
}

inline bool is_for_the_gpu(Instruction const& instruction) {
  return !instruction.has("cta|cluster|shared*|tcgen05");
}

inline Action fence(Instruction const& instruction) {
  return [acquires = !instruction.has("release"), releases = !instruction.has("acquire"),
          is_wide = is_for_the_gpu(instruction)](Warp& warp) {
    if (!warp.grid.tracker) return;
    for (int wide = 0; acquires && wide <= is_wide; ++wide) warp.clock.join(warp.observed[wide]);
    Snapshot const clock = std::make_shared<Clock>(warp.clock);
    for (int wide = 0; releases && wide <= is_wide; ++wide) warp.fenced[wide] = clock;
  };
}

inline Action proxy_fence(Instruction const& instruction) {
  if (instruction.has("global")) return no_effect(instruction);
  return [](Warp& warp) {
    if (!warp.grid.tracker) return;
    for (Block& block : warp.block.cluster.blocks) {
      for (Warp& each : block.warps)
        warp.clock.times[each.agent + 1] = warp.clock.times[each.agent];
    }
  };
}

// An atomic, volatile or relaxed access to an integer, through which warps may synchronise.
// A flag has two clocks: one for each cluster's own use, and one for the whole GPU.
class Flag {
 public:
  explicit Flag(Instruction const& instruction)
      : is_flag_(instruction.is_strong && !instruction.has("f*|bf*")),
        reads_(instruction.has("ld|atom")),
        writes_(!instruction.has("ld")),
        acquires_(instruction.has("acquire|acq_rel|atom")),
        releases_(instruction.has("release|acq_rel")),
        is_wide_(is_for_the_gpu(instruction)) {}

  // After the instruction's accesses. `addresses` are those of the active lanes.
  void operator()(Warp& warp, uint8_t* const* addresses) const {
    if (!is_flag_ || !warp.grid.tracker) return;
    for (int wide = 0; wide <= is_wide_; ++wide) {
      uint32_t const scope = wide ? 0 : warp.clock.cluster;
      Clock const* const released = !writes_    ? nullptr
                                    : releases_ ? &warp.clock
                                                : relaxed(warp, warp.fenced[wide], {});
      std::optional<Snapshot> before;  // neighbours mostly have the same clock
      Snapshot after;
      each(warp.active, [&](int lane) {
        auto& flags = warp.grid.flags[scope];
        auto const found = flags.find(addresses[lane]);
        Snapshot const clock = found == flags.end() ? nullptr : found->second;
        if (before != clock) {
          before = after = clock;
          if (reads_) join(acquires_ ? warp.clock : warp.observed[wide], clock.get());
          if (released) {
            auto const both = std::make_shared<Clock>(clock ? *clock : Clock{scope});
            both->join(*released), after = both;
          }
        }
        if (released) flags[addresses[lane]] = after;
      });
    }
  }

 private:
  bool is_flag_, reads_, writes_, acquires_, releases_, is_wide_;
};

}  // namespace simulator
