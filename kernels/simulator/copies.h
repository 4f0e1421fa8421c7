// cp.async, and the groups in which a thread waits for its asynchronous copies.
//
// A copy is done when it starts or when its thread waits for it, as the schedule chooses.
#pragma once

#include "mbarriers.h"

namespace simulator {

inline void start_copy(Warp& warp, Groups& groups, int lane, bool is_late,
                       std::function<void()> work) {
  ++warp.grid.changes;
  if (!is_late) return work();
  groups.pending.push_back({lane, groups.committed[lane], {warp.grid.doing, std::move(work)}});
}

constexpr int kUncommittedToo = -1;

// Does the copies of those lanes, except the ones in each lane's `latest` groups.
inline void finish_copies(Warp& warp, Groups& groups, Mask lanes, int latest) {
  auto const finish = [&](Groups::Copy const& copy) {
    bool const is_due = lanes >> copy.lane & 1 && copy.group < groups.committed[copy.lane] - latest;
    if (is_due) warp.grid.perform(copy.deferred);
    return is_due;
  };
  auto& pending = groups.pending;
  pending.erase(std::remove_if(pending.begin(), pending.end(), finish), pending.end());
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
  return [=, groups = groups_of(instruction),
          latest = is_all ? 0 : instruction.slot(0)](Warp& warp) {
    finish_copies(warp, warp.*groups, warp.active, is_all ? kUncommittedToo : warp.uniform(latest));
  };
}

// A fourth operand says how many of the bytes are read. Zeros take the place of the rest.
inline Action copy_to_shared(Instruction const& instruction) {
  if (instruction.operands.size() > 4) instruction.unknown_operands();
  Slot const size = instruction.slot(2), taken = instruction.slot(instruction.operands.size() - 1);
  return [=, to = Address(instruction, 0), from = Address(instruction, 1)](Warp& warp) {
    bool const is_late = warp.grid.delays();
    each(warp.active, [&](int lane) {
      uint32_t const bytes = warp[size][lane], read = warp[taken][lane];
      if (read > bytes) fail("it reads ", read, " bytes for a copy of ", bytes);
      uint8_t* const target =
          locate(warp, lane, Space::kShared, to(warp, lane), bytes, Use::kWrite);
      uint8_t const* source = target;
      if (read) {
        check_alignment(from(warp, lane), bytes);
        source = global_bytes(warp.grid, from(warp, lane), read, Use::kRead);
      }
      start_copy(warp, warp.copies, lane, is_late, [=] {
        std::memmove(target, source, read);
        std::memset(target + read, 0, bytes - read);
      });
    });
  };
}

// Without .noinc it adds to the barrier's count what it then takes away.
inline Action arrive_after_copies(Instruction const& instruction) {
  return on_mbarriers(instruction, 0,
                      [counts = instruction.has("noinc")](Warp& warp, int lane, SharedPlace place) {
                        if (lane == warp.leader())
                          finish_copies(warp, warp.copies, warp.active, kUncommittedToo);
                        update_mbarrier(place, 0, counts);
                      });
}

inline Rows const kCopyRows = {
    {"cp async ca|cg shared|shared::cta global L2::*B?", copy_to_shared},
    {"cp async bulk? commit_group", commit_group},
    {"cp async bulk? wait_group|wait_all read?", wait_group},
    {"cp async mbarrier arrive noinc? shared|shared::cta? b64", arrive_after_copies},
};

}  // namespace simulator
