// How a warp runs: branches split its lanes into paths, which join again where they meet.
//
// The path at the earliest instruction runs first. One that waits lets the others run, as a GPU's
// independent thread scheduling does.
#pragma once

#include "machine.h"

namespace simulator {

inline Mask lanes_where(Register const& predicate) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= Mask(predicate[lane] & 1) << lane;
  return mask;
}

// Whether those lanes are all here. If not, the instruction runs again once they are.
inline bool gather(Warp& warp, Mask lanes) {
  if (!(lanes & warp.live & ~warp.path->lanes)) return true;
  warp.path->awaited = lanes;
  --warp.path->next;
  return false;
}

inline void note_wait(Warp& warp, std::function<std::string()> what) {
  warp.waits_at = warp.grid.doing.instruction;
  warp.waits_for = std::move(what);
}

// The running path goes on from the next instruction once `word` has changed.
inline void sleep_on(Warp& warp, Word const& word, bool may_time_out = false) {
  warp.path->watched = &word;
  warp.path->seen = word;
  warp.path->may_time_out = may_time_out;
}

// The path that is to run, if any can.
inline Path* choose_path(Warp& warp) {
  auto& paths = warp.paths;
  for (Path& path : paths) {
    bool const times_out = path.may_time_out && warp.grid.idle_rounds && !path.has_yielded;
    if (path.watched && (*path.watched != path.seen || times_out)) path.watched = nullptr;
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    for (size_t j = paths.size() - 1; j > i; --j) {
      if (paths[i].next != paths[j].next || paths[i].watched || paths[j].watched) continue;
      paths[i].lanes |= paths[j].lanes;
      if (!paths[j].clock) std::swap(paths[i].clock, paths[j].clock);
      if (paths[j].clock) (paths[i].clock ? *paths[i].clock : warp.clock).join(*paths[j].clock);
      paths.erase(paths.begin() + j);
    }
  }
  Path* chosen = nullptr;
  for (Path& path : paths) {
    if (!(path.awaited & warp.live & ~path.lanes)) path.awaited = 0;
    if (path.watched || path.awaited || path.has_yielded) continue;
    if (!chosen || path.next < chosen->next) chosen = &path;
  }
  if (chosen && chosen->clock) {
    for (Path& path : paths) {
      if (!path.clock) path.clock = std::move(warp.clock);
    }
    warp.clock = *std::exchange(chosen->clock, std::nullopt);
  }
  return chosen;
}

inline void execute(Warp& warp, Instruction const& instruction) {
  warp.grid.doing.instruction = &instruction;
  warp.active = warp.path->lanes;
  if (instruction.guard_value >= 0) {
    Mask const holds = lanes_where(warp[instruction.guard]);
    warp.active &= instruction.guard_value ? holds : ~holds;
  }
  if (warp.active && (!instruction.is_aligned || gather(warp, kAllLanes))) instruction.action(warp);
  if (Tracker* const tracker = warp.grid.tracker; tracker && tracker->current.access)
    tracker->finish();
}

// Runs until no path can, or for `steps` instructions.
inline void take_turn(Warp& warp, int steps) {
  Grid& grid = warp.grid;
  auto const [changes_before, steps_before] = std::pair(grid.changes, grid.steps);
  for (Path& path : warp.paths) path.has_yielded = false;
  while ((warp.path = choose_path(warp))) {
    grid.doing.warp = &warp;
    if (++grid.steps > grid.job.budget) {
      if (grid.steps_at_last_exit > grid.job.budget / 2)  // it is only long
        not_simulated("a launch of more than ", grid.job.budget, " instructions");
      fail("a runaway loop: it has not finished after ", grid.job.budget, " instructions");
    }
    execute(warp, grid.program.instructions[warp.path->next++]);
    if (!--steps) {
      ++grid.changes;  // it is busy, and so not part of a deadlock
      return;
    }
  }
  if (grid.changes == changes_before) grid.steps = steps_before;  // waiting is no runaway loop
}

inline void jump(Warp& warp, Mask lanes, Slot label) {
  int const target = warp.uniform(label);
  if (lanes == warp.path->lanes) {
    warp.path->next = target;
  } else {
    warp.path->lanes &= ~lanes;
    warp.paths.push_back({target, lanes});
    if (warp.grid.tracker) warp.paths.back().clock = warp.clock;
  }
}

inline Action branch(Instruction const& instruction) {
  return [label = instruction.slot(0)](Warp& warp) { jump(warp, warp.active, label); };
}

// The front end puts the labels in place of their table's name. Each lane has its own index.
inline Action branch_by_index(Instruction const& instruction) {
  return [index = instruction.slot(0), labels = instruction.operand(1)](Warp& warp) {
    uint32_t const chosen = warp.uniform(index);
    if (chosen >= labels.size()) fail("it takes branch ", chosen, " of ", labels.size());
    Mask alike = 0;
    each(warp.active,
         [&](int lane) { alike |= Mask(uint32_t(warp[index][lane]) == chosen) << lane; });
    if (alike != warp.active) --warp.path->next;  // the others execute it again
    jump(warp, alike, labels[chosen]);
  };
}

inline Rows const kPathRows = {
    {"brx idx uni?", branch_by_index},
    {"bra uni?", branch},
    {"trap|brkpt", [](auto&) -> Action { return [](Warp&) { fail("a trap: it stops itself"); }; }},
    // These concern time and registers, or other launches, which never overlap here.
    {"nanosleep u32", no_effect},
    {"setmaxnreg inc|dec sync aligned u32", no_effect},
    {"griddepcontrol launch_dependents|wait", no_effect},
};

}  // namespace simulator
