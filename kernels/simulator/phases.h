// Happens-before through an mbarrier, and the races of the barrier itself.
//
// A wait names its phase only by parity, and an arrival counts toward whichever phase it finds. So
// each must be ordered with the neighbouring phases, or another schedule would pair them otherwise.
#pragma once

#include "memory.h"

namespace simulator {

inline Phases& phases_of(SharedPlace place) {
  return place.block->phases.try_emplace(place.offset, place.block->cluster.number).first->second;
}

inline Stamp end_of_phase(SharedPlace place) {
  Counter& ended = phases_of(place).ended;
  return stamp_of(place.block->cluster, ended, ended.time + 1);
}

// The current access is a load that is about to signal that barrier.
inline void end_with(SharedPlace place) {
  Grid& grid = place.block->cluster.grid;
  if (!grid.tracker) return;
  Access& access = *grid.tracker->current.access;
  access.end = end_of_phase(place);
  access.mbarrier = place.offset - grid.job.shared_start;
}

inline void require_order(Cause cause, SharedPlace place, std::vector<Ref<Access>> const& earlier,
                          Access* later, Clock const& clock) {
  for (Access* each : earlier) {
    if (each->has_ended(clock, Use::kConsult)) continue;
    if (each->unit == later->unit && each->start.has_agent_of(later->start)) continue;
    place.block->cluster.grid.tracker->report(cause, *place.block->shadow, place.offset,
                                              {each, Use::kConsult, 0}, {later, Use::kConsult, 0});
  }
}

// Before the barrier changes. Whoever sees the phase end knows of the signal, and of `released`.
inline void track_signal(SharedPlace place, Clock const* released, bool is_arrival) {
  Grid& grid = place.block->cluster.grid;
  Tracker& tracker = *grid.tracker;
  Phases& phases = phases_of(place);
  if (!tracker.current.access) begin_access(*grid.doing.warp);
  Ref<Access> const whole = tracker.current.access;
  auto& signals = phases.signals[0];
  if (!signals.empty() && signals.back()->serial == whole->serial) return;  // from another lane
  // One access may signal several barriers, and a wait on each tells of that signal.
  Access& signal = *signals.emplace_back(new Access(*whole));
  signal.references = 1, signal.end_of_reads = signal.end, signal.end = end_of_phase(place);
  tracker.current.access = &signal;
  tracker.touch(*place.block->shadow, place.offset, sizeof(Word), Use::kConsult);
  if (is_arrival)
    require_order(Cause::kEarlyArrival, place, phases.signals[1], &signal, *tracker.current.clock);
  tracker.current.access = whole;
  join(phases.gathered, released);
}

inline void track_end_of_phase(SharedPlace place) {
  Phases& phases = phases_of(place);
  phases.gathered.raise(end_of_phase(place));
  ++phases.ended.time;
  require_order(Cause::kLateWait, place, phases.waits, phases.signals[0].back(), phases.gathered);
  phases.released = phases.gathered;
  phases.waits.clear(), phases.first_looks.clear();
  phases.signals = {{{}, std::move(phases.signals[0]), std::move(phases.signals[1])}};
}

// A wait has found that its phase has ended. Returns whether it is to succeed.
//
// A warp that does not know of that end might have come too early. So its first look fails, and a
// kernel that looks ahead takes its slow path, in which a missing wait then shows.
inline bool track_wait(Warp& warp, SharedPlace place) {
  Tracker& tracker = *warp.grid.tracker;
  Phases& phases = phases_of(place);
  if (!phases.waits.empty() && phases.waits.back() == tracker.current.access) return true;
  touch(warp.grid, *place.block->shadow, place.offset, sizeof(Word), Use::kConsult);
  Access* const wait = tracker.current.access;
  auto const is_known = [&](Access* it) { return it->has_ended(warp.clock, Use::kConsult); };
  if (phases.first_looks.try_emplace(warp.agent, wait->serial).first->second == wait->serial &&
      !std::all_of(phases.signals[1].begin(), phases.signals[1].end(), is_known))
    return false;
  require_order(Cause::kEarlyWait, place, phases.signals[2], wait, warp.clock);
  auto const is_older = [&](Access* it) { return it->start.has_agent_of(wait->start); };
  auto& waits = phases.waits;
  waits.erase(std::remove_if(waits.begin(), waits.end(), is_older), waits.end());
  waits.push_back(wait);
  warp.clock.join(phases.released);
  return true;
}

}  // namespace simulator
