// cp.async, and the groups in which a thread waits for its asynchronous copies.
//
// A copy is done when it starts or when one of its threads waits for it, as the schedule chooses.
#pragma once

#include "mbarriers.h"

namespace simulator {

// Of lanes that have committed as many groups. A load has no `work` here: its group knows of it
// only as the reader of a tensor map.
inline void start_copy(Warp& warp, Groups& groups, Mask lanes, bool is_late,
                       Operation const& operation, std::function<void()> work) {
  ++warp.grid.changes;
  Deferred deferred{warp.grid.doing, operation, std::move(work)};
  if (!is_late) warp.grid.perform(std::exchange(deferred, {}));
  if (!deferred.work && !warp.grid.tracker) return;
  groups.pending.push_back(
      {lanes, groups.committed[__builtin_ctz(lanes)], groups.started.time, std::move(deferred)});
}

constexpr int kUncommittedToo = -1;

// Does the copies of those lanes, except the ones in each lane's `latest` groups.
inline void finish_copies(Warp& warp, Groups& groups, Mask lanes, int latest) {
  for (Groups::Copy& copy : groups.pending) {
    Mask due = 0;
    for (int lane = 0; lane < kLanes; ++lane)
      due |= Mask(copy.group < groups.committed[lane] - latest) << lane;
    if (copy.lanes & lanes & due && copy.deferred.work)
      warp.grid.perform(std::exchange(copy.deferred, {}));
    copy.lanes &= ~(lanes & due);
  }
  uint32_t ended = groups.ended, before = ended, unfinished = 0;
  auto const finish = [&](Groups::Copy const& copy) {
    bool const is_due = !copy.lanes;
    if (!is_due) {
      unfinished = copy.time;
      if (ended == copy.time) ended = before;
    } else if (copy.time > std::max(ended, unfinished)) {
      before = std::exchange(ended, copy.time);
    }
    return is_due;
  };
  auto& pending = groups.pending;
  pending.erase(std::remove_if(pending.begin(), pending.end(), finish), pending.end());
  groups.ended = ended;
}

inline Groups Warp::* groups_of(Instruction const& instruction) {
  return instruction.has("bulk") ? &Warp::bulk_copies : &Warp::copies;
}

inline Action commit_group(Instruction const& instruction) {
  return [groups = groups_of(instruction)](Warp& warp) {
    each(warp.active, [&](int lane) { ++(warp.*groups).committed[lane]; });
  };
}

inline Action wait_group(Instruction const& instruction) {
  bool const is_all = instruction.has("wait_all");
  bool const ends_bulk_writes = instruction.has("bulk") && !instruction.has("read");
  return [=, groups = groups_of(instruction),
          latest = is_all ? 0 : instruction.slot(0)](Warp& warp) {
    finish_copies(warp, warp.*groups, warp.active, is_all ? kUncommittedToo : warp.uniform(latest));
    await(warp, (warp.*groups).started, (warp.*groups).ended);
    if (ends_bulk_writes) await(warp, warp.bulk_writes, warp.bulk_copies.ended);
  };
}

// One lane's part of a cp.async.
struct Piece {
  void copy() const {
    Grid& grid = place.block->cluster.grid;
    uint8_t* const target = place.bytes(bytes, Use::kWrite);
    if (read) std::memcpy(target, global_bytes(grid, source, read, Use::kRead), read);
    if (read < bytes) std::memset(target + read, 0, bytes - read);
  }

  SharedPlace place;
  Word source;
  uint32_t bytes, read;
};

// A fourth operand says how many of the bytes are read. Zeros take the place of the rest.
inline Action copy_to_shared(Instruction const& instruction) {
  if (instruction.operands.size() > 4) instruction.unknown_operands();
  Slot const size = instruction.slot(2), taken = instruction.slot(instruction.operands.size() - 1);
  return [=, to = Address(instruction, 0), from = Address(instruction, 1)](Warp& warp) {
    bool const is_late = warp.grid.delays();
    Operation const operation = begin_operation(warp, Unit::kCopy, &warp.copies.started);
    for (Mask left = warp.active, lanes; left; left &= ~lanes) {
      int const* const committed = warp.copies.committed;
      std::vector<Piece> pieces;
      pieces.reserve(kLanes);
      lanes = 0;
      each(left, [&](int lane) {
        if (committed[lane] != committed[__builtin_ctz(left)]) return;
        uint32_t const bytes = warp[size][lane], read = warp[taken][lane];
        if (read > bytes) fail("it reads ", read, " bytes for a copy of ", bytes);
        if (read) check_alignment(from(warp, lane), bytes);
        pieces.push_back({shared_place(warp, Space::kShared, to(warp, lane), bytes),
                          from(warp, lane), bytes, read});
        lanes |= 1u << lane;
      });
      start_copy(warp, warp.copies, lanes, is_late, operation, [pieces = std::move(pieces)] {
        for (Piece const& piece : pieces) piece.copy();
      });
    }
  };
}

// Without .noinc it adds to the barrier's count what it then takes away.
inline Action arrive_after_copies(Instruction const& instruction) {
  return on_mbarriers(instruction, 0,
                      [counts = instruction.has("noinc")](Warp& warp, int lane, SharedPlace place) {
                        if (lane == warp.leader())
                          finish_copies(warp, warp.copies, warp.active, kUncommittedToo);
                        if (warp.grid.tracker) {
                          phases_of(place).gathered.raise(
                              stamp_of(warp.block.cluster, warp.copies.started, warp.copies.ended));
                        }
                        update_mbarrier(place, 0, counts, &warp.clock);
                      });
}

inline Rows const kCopyRows = {
    {"cp async ca|cg shared|shared::cta global L2::*B?", copy_to_shared},
    {"cp async bulk? commit_group", commit_group},
    {"cp async bulk? wait_group|wait_all read?", wait_group},
    {"cp async mbarrier arrive noinc? shared|shared::cta? b64", arrive_after_copies},
};

}  // namespace simulator
