// Barriers in shared memory. A phase ends when no arrivals and no bytes are outstanding.
#pragma once

#include "paths.h"
#include "phases.h"

namespace simulator {

// The ISA keeps these bits opaque, so the layout is ours.
struct Mbarrier {
  static constexpr int kMost = (1 << 20) - 1, kValid = 2;  // neither zeros nor poison are valid
  Word phase : 1;
  Word expected : 20;
  Word pending : 20;
  int64_t bytes : 21;
  Word validity : 2;
};
static_assert(sizeof(Mbarrier) == 8);

inline std::string name_of(SharedPlace place) {
  return text("the mbarrier at shared byte ",
              place.offset - place.block->cluster.grid.job.shared_start);
}

inline Mbarrier& mbarrier_at(SharedPlace place, Use use) {
  auto& barrier = *reinterpret_cast<Mbarrier*>(
      untracked_bytes(*place.block, place.offset, sizeof(Mbarrier), use));
  if (barrier.validity != Mbarrier::kValid)
    fail(name_of(place), " is not initialised, or was overwritten");
  return barrier;
}

// Expects more bytes, or with a negative count completes some, and then arrives.
// Whoever waits for the phase then knows what `released` does.
inline void update_mbarrier(SharedPlace place, int64_t bytes, int64_t arrivals,
                            Clock const* released) {
  Mbarrier& barrier = mbarrier_at(place, Use::kWrite);
  if (place.block->shadow) track_signal(place, released, arrivals);
  if (std::abs(barrier.bytes + bytes) > Mbarrier::kMost)
    fail(name_of(place), " overflows its count of bytes");
  if (arrivals > int64_t(barrier.pending))
    fail(name_of(place), " gets more arrivals than it expects");
  barrier.bytes += bytes;
  barrier.pending -= arrivals;
  ++place.block->cluster.grid.changes;
  if (barrier.pending || barrier.bytes) return;
  barrier.phase ^= 1, barrier.pending = barrier.expected;
  if (place.block->shadow) track_end_of_phase(place);
}

// The current access is a load, whose bytes have landed.
inline void complete_load(SharedPlace barrier, int bytes) {
  Tracker const* const tracker = barrier.block->cluster.grid.tracker;
  update_mbarrier(barrier, -bytes, 0, tracker ? tracker->current.clock : nullptr);
}

inline Clock const* released_to(SharedPlace place, Warp& warp, bool is_relaxed) {
  if (!warp.grid.tracker) return nullptr;
  return is_relaxed ? relaxed(warp, warp.fenced[0], end_of_phase(place)) : &warp.clock;
}

// Calls `action` for each active lane, with the barrier that operand `index` names.
template <class Each>
Action on_mbarriers(Instruction const& instruction, int index, Each action) {
  return [=, space = space_of(instruction), address = Address(instruction, index)](Warp& warp) {
    each(warp.active, [&](int lane) {
      action(warp, lane, shared_place(warp, space, address(warp, lane), sizeof(Mbarrier)));
    });
  };
}

// A fence counts for the warp's later barriers too, as sm100's kernels take it to.
inline Action initialise_mbarrier(Instruction const& instruction) {
  return on_mbarriers(
      instruction, 0, [slot = instruction.slot(1)](Warp& warp, int lane, SharedPlace place) {
        uint32_t const count = warp[slot][lane];
        if (!count || count > Mbarrier::kMost)
          fail("it gives ", name_of(place), " a count of ", count);
        Mbarrier const barrier{0, count, count, 0, Mbarrier::kValid};
        std::memcpy(place.bytes(sizeof barrier, Use::kWrite), &barrier, sizeof barrier);
        place.block->phases.erase(place.offset);
        if (warp.fenced[0]) warp.fenced[0] = std::make_shared<Clock>(warp.clock);
        ++warp.grid.changes;
      });
}

inline Action invalidate_mbarrier(Instruction const& instruction) {
  return on_mbarriers(instruction, 0, [](Warp&, int, SharedPlace place) {
    mbarrier_at(place, Use::kWrite).validity = 0;
    place.bytes(sizeof(Mbarrier), Use::kWrite);
  });
}

// The state that it returns is the phase's parity.
inline Action arrive_at_mbarrier(Instruction const& instruction) {
  bool const has_bytes = instruction.has("expect_tx"), has_number = instruction.operands.size() > 2;
  bool const is_relaxed = instruction.has("relaxed");
  Slot const state = instruction.slot(0), number = instruction.slot(has_number ? 2 : 0);
  return on_mbarriers(instruction, 1, [=](Warp& warp, int lane, SharedPlace place) {
    uint32_t const given = has_number ? warp[number][lane] : 1;
    warp[state][lane] = mbarrier_at(place, Use::kWrite).phase;
    update_mbarrier(place, has_bytes ? given : 0, has_bytes ? 1 : given,
                    released_to(place, warp, is_relaxed));
  });
}

inline Action count_bytes(Instruction const& instruction) {
  int64_t const sign = instruction.has("expect_tx") ? 1 : -1;
  return on_mbarriers(instruction, 0,
                      [=, bytes = instruction.slot(1)](Warp& warp, int lane, SharedPlace place) {
                        update_mbarrier(place, sign * uint32_t(warp[bytes][lane]), 0,
                                        released_to(place, warp, true));
                      });
}

// A first failure returns at once, as a look ahead may. After a second, the path sleeps.
inline Action test_mbarrier(Instruction const& instruction) {
  Slot const result = instruction.slot(0), parity = instruction.slot(2);
  return on_mbarriers(instruction, 1, [=](Warp& warp, int lane, SharedPlace place) {
    Mbarrier const& barrier = mbarrier_at(place, Use::kRead);
    if ((warp[result][lane] = barrier.phase != (warp[parity][lane] & 1))) {
      if (lane == warp.leader()) warp.waits_at = nullptr;
      if (warp.grid.tracker) warp[result][lane] = track_wait(warp, place);
    } else if (!warp.path->has_yielded) {
      warp.path->has_yielded = true;
      if (warp.waits_at == warp.grid.doing.instruction) {
        sleep_on(warp, reinterpret_cast<Word const&>(barrier), true);
      }
      note_wait(warp, [place] {
        Mbarrier const& now = mbarrier_at(place, Use::kRead);
        return text(name_of(place), ", which lacks ", Word(now.pending), " of ", Word(now.expected),
                    " arrivals and ", int64_t(now.bytes), " bytes");
      });
    }
  });
}

inline std::string const kMbarrier =
    " shared|shared::cta|shared::cluster? relaxed|acquire|release? cta|cluster? b64";

inline Rows const kMbarrierRows = {
    {"mbarrier init" + kMbarrier, initialise_mbarrier},
    {"mbarrier inval" + kMbarrier, invalidate_mbarrier},
    {"mbarrier arrive expect_tx?" + kMbarrier, arrive_at_mbarrier},
    {"mbarrier expect_tx|complete_tx" + kMbarrier, count_bytes},
    {"mbarrier try_wait|test_wait parity?" + kMbarrier, test_mbarrier},
};

}  // namespace simulator
