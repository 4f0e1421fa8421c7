// Runs a grid: as many clusters at a time as fit the GPU, in an order that the job's seed chooses.
#pragma once

#include <list>

#include "blocks.h"

namespace simulator {

constexpr int kLongTurn = 4096, kShortTurn = 64;  // instructions; a spin is shorter than either
constexpr int kIdleRounds = 1000;  // in which nothing changes, before that counts as a deadlock
constexpr int kFairness = 256;     // slow actors get about one round in so many, come what may
constexpr size_t kMostWaits = 8;   // that a deadlock lists

inline void take_turns(Grid& grid, std::vector<Actor> const& actors) {
  Word const before = grid.changes, chance = grid.random();
  for (bool is_slow : {false, true}) {
    for (size_t i = 0, at = (chance >> 32) % actors.size(); i < actors.size(); ++i) {
      if (is_slow && grid.changes != before && (i || chance % kFairness)) return;
      if (actors[at].is_slow == is_slow) actors[at].turn();
      if (++at == actors.size()) at = 0;
    }
  }
}

// A unit that does a queue's work: one piece a turn if it is slow, and otherwise all.
inline Actor engine(Grid& grid, std::deque<Deferred>& queue, bool is_ordered) {
  bool const is_slow = grid.delays(is_ordered ? Pace::kLateWarps : Pace::kLateCopies);
  auto const turn = [=, &grid, &queue] {
    while (!queue.empty()) {
      if (!is_ordered) std::swap(queue.front(), queue[grid.random() % queue.size()]);
      grid.perform(queue.front());
      queue.pop_front();
      if (is_slow) return;
    }
  };
  return {turn, is_slow};
}

inline void start(Cluster& cluster) {
  Grid& grid = cluster.grid;
  start_blocks(cluster);
  cluster.is_slow = grid.coin();
  for (Block& block : cluster.blocks) {
    cluster.actors.push_back(engine(grid, block.loads, false));
    cluster.actors.push_back(engine(grid, block.tensor_work, true));
    for (Warp& warp : block.warps) {
      int const steps =
          grid.job.pace == Pace::kMixed ? kShortTurn + grid.random() % kShortTurn : kLongTurn;
      bool const is_slow = grid.job.pace != Pace::kLateCopies && grid.coin();
      cluster.actors.push_back({[&warp, steps] { take_turn(warp, steps); }, is_slow});
    }
  }
}

inline std::string wait_of(Warp const& warp) {
  auto const is_gathering = [](Path const& path) { return path.awaited; };
  if (warp.waits_at && !std::all_of(warp.paths.begin(), warp.paths.end(), is_gathering)) {
    return text(warp.waits_for(), ", at ", warp.waits_at->line);
  }
  return text("its other lanes, at ", warp.grid.program.instructions[warp.paths[0].next].line);
}

// Neighbouring warps with the same wait share a line.
[[noreturn]] inline void fail_as_deadlock(std::list<Cluster> const& clusters) {
  std::vector<std::string> lines;
  for (Cluster const& cluster : clusters) {
    for (Block const& block : cluster.blocks) {
      for (auto warp = block.warps.begin(), last = warp; warp != block.warps.end(); warp = ++last) {
        if (!warp->live) continue;
        while (last + 1 != block.warps.end() && last[1].live && wait_of(last[1]) == wait_of(*warp))
          ++last;
        auto const who = last == warp ? text("warp ", warp->index)
                                      : text("warps ", warp->index, " to ", last->index);
        lines.push_back(text(name_of(block.index), ", ", who, ": ", wait_of(*warp)));
      }
    }
  }
  std::string waits = lines[0];
  for (size_t i = 1; i < std::min(lines.size(), kMostWaits); ++i) waits += "\n" + lines[i];
  if (lines.size() > kMostWaits) waits += text("\nand ", lines.size() - kMostWaits, " more");
  throw Fault{"a deadlock: every warp that has not exited is waiting", waits};
}

// A GPU may give any cluster its preferred shape if there is room, and need give it to none.
inline void fill(Grid& grid, std::list<Cluster>& clusters) {
  Job const& job = grid.job;
  while (grid.has_waiting_cluster(job.cluster)) {
    int64_t room = int64_t(job.resident_clusters) * volume(job.cluster);
    for (Cluster const& each : clusters) room -= each.blocks.size();
    if (room <= 0) return;
    bool const is_preferred = grid.largest != job.cluster && grid.pieces.empty() &&
                              room >= volume(grid.largest) && !grid.delays(Pace::kLateWarps);
    start(clusters.emplace_back(Cluster{grid, is_preferred ? grid.largest : job.cluster}));
  }
}

inline void run(Grid& grid, std::list<Cluster>& clusters) {
  std::vector<Actor> actors;
  while (!clusters.empty() || grid.has_waiting_cluster(grid.job.cluster)) {
    fill(grid, clusters);
    actors.clear();
    for (Cluster& each : clusters)
      actors.push_back({[&] { take_turns(grid, each.actors); }, each.is_slow});
    Word const before = grid.changes;
    take_turns(grid, actors);
    grid.idle_rounds = grid.changes == before ? grid.idle_rounds + 1 : 0;
    if (grid.idle_rounds > kIdleRounds) fail_as_deadlock(clusters);
    clusters.remove_if(has_finished);
  }
}

// All are empty if the launch has finished.
struct Ending {
  std::string fault, not_simulated, where, waits;
};

// Marks the bytes of the workspace that the launch has written.
inline void note_writes(Grid const& grid, Images& is_written) {
  for (int index = 0; index < grid.job.buffer_count; ++index) {
    auto const& shadow = grid.shadows[index];
    if (!shadow || !shadow->is_written) continue;
    auto& marks = is_written[index];
    marks.assign(shadow->is_written, shadow->is_written + grid.job.buffers[index].size);
    for (size_t cell = 0; cell < shadow->cells.size(); ++cell) {
      if (!shadow->cells[cell]) continue;
      for (auto const& entry : shadow->cells[cell]->entries)
        each(writes(entry.use) * entry.bytes, [&](int i) { marks[cell * kCell + i] = true; });
    }
  }
}

// Throws `Restart`.
inline Ending launch(Program& program, Job const& job, Tracker* tracker = nullptr,
                     Images* originals = nullptr, Images* is_written = nullptr) {
  Grid grid{program, job, std::mt19937_64(job.seed), tracker, originals};
  std::list<Cluster> clusters;
  Ending ending;
  try {
    run(grid, clusters);
  } catch (Fault const& error) {
    ending.fault = error.what, ending.waits = error.waits;
  } catch (NotSimulated const& error) {
    ending.not_simulated = error.what;
  }
  if (auto const [warp, instruction] = grid.doing; !clusters.empty() && ending.waits.empty()) {
    ending.where =
        text(name_of(warp->block.index), ", warp ", warp->index, ", at ", instruction->line);
  }
  if (is_written) note_writes(grid, *is_written);
  return ending;
}

}  // namespace simulator
