// Instructions that read a thread's place in the grid, or pass values between a warp's lanes.
#pragma once

#include "paths.h"

namespace simulator {

// `operation` maps `Count` words of a lane to one. The operands are the result and then those.
template <int Count, class Operation>
Action lanewise(Instruction const& instruction, Operation operation) {
  instruction.expect_operands(Count + 1);
  std::array<Slot, Count> sources;
  for (int i = 0; i < Count; ++i) sources[i] = instruction.slot(i + 1);
  return [=, result = instruction.slot(0)](Warp& warp) {
    auto const run = [&out = warp[result], lanes = warp.active, operation](auto const&... in) {
      if (lanes != kAllLanes)
        return each(lanes, [&](int lane) { out[lane] = operation(in[lane]...); });
#pragma GCC ivdep
      for (int lane = 0; lane < kLanes; ++lane) out[lane] = operation(in[lane]...);
    };
    std::apply([&](auto... slots) { run(warp[slots]...); }, sources);
  };
}

// The front end turns each special register that is read into an instruction of that name.
template <class Value>
Action special(Instruction const& instruction, Value value) {
  int const axis = instruction.has("y") + 2 * instruction.has("z");
  return [=, result = instruction.slot(0)](Warp& warp) {
    each(warp.active, [&](int lane) { warp[result][lane] = value(warp, lane, axis); });
  };
}
#define SPECIAL(value)                                                                            \
  [](Instruction const& instruction) {                                                            \
    return special(instruction,                                                                   \
                   [](Warp& warp, [[maybe_unused]] int lane, [[maybe_unused]] int axis) -> Word { \
                     [[maybe_unused]] Job const& job = warp.grid.job;                             \
                     return value;                                                                \
                   });                                                                            \
  }

// For an instruction whose last operand names the lanes that execute it together.
inline Action among_members(Instruction const& instruction, Action action) {
  return [=, members = instruction.slot(instruction.operands.size() - 1)](Warp& warp) {
    Mask all = 0;
    each(warp.active, [&](int lane) { all |= warp[members][lane]; });
    if (gather(warp, all)) action(warp);
  };
}

inline Action shuffle(Instruction const& instruction) {
  char const mode = instruction.first("idx|up|down|bfly")[0];
  Slot const value = instruction.slot(1), choice = instruction.slot(2),
             limits = instruction.slot(3);
  return among_members(instruction, [=, results = instruction.operand(0)](Warp& warp) {
    Register const values = warp[value];
    each(warp.active, [&](int lane) {
      int const by = warp[choice][lane] & 31, segment = field(warp[limits][lane], 8, 5);
      int const edge = (lane & segment) | (warp[limits][lane] & 31 & ~segment);
      int const source = mode == 'u'   ? lane - by
                         : mode == 'd' ? lane + by
                         : mode == 'b' ? lane ^ by
                                       : (lane & segment) | (by & ~segment);
      bool const is_inside = mode == 'u' ? source >= edge : source <= edge;
      warp[results[0]][lane] = values[is_inside ? source : lane];
      if (results.size() > 1) warp[results[1]][lane] = is_inside;
    });
  });
}

inline Action vote(Instruction const& instruction) {
  bool const is_ballot = instruction.has("ballot"), needs_all = instruction.has("all");
  Slot const result = instruction.slot(0), predicate = instruction.slot(1);
  return among_members(instruction, [=, members = instruction.slot(2)](Warp& warp) {
    Mask const holds = lanes_where(warp[predicate]);
    each(warp.active, [&](int lane) {
      Mask const voters = warp[members][lane] & warp.active, ayes = holds & voters;
      warp[result][lane] = is_ballot ? ayes : needs_all ? ayes == voters : ayes != 0;
    });
  });
}

inline Action elect(Instruction const& instruction) {
  return among_members(instruction, [results = instruction.operand(0, 2)](Warp& warp) {
    each(warp.active, [&](int lane) {
      warp[results[0]][lane] = warp.leader();
      warp[results[1]][lane] = lane == warp.leader();
    });
  });
}

inline Rows const kLaneRows = {
    {"%tid x|y|z", SPECIAL(unravel(warp.index * kLanes + lane, job.block)[axis])},
    {"%ntid x|y|z", SPECIAL(job.block[axis])},
    {"%ctaid x|y|z", SPECIAL(warp.block.index[axis])},
    {"%nctaid x|y|z", SPECIAL(job.grid[axis])},
    {"%laneid", SPECIAL(lane)},
    {"%warpid", SPECIAL(warp.index)},
    {"%smid", SPECIAL(warp.block.sm)},
    {"%lanemask_lt", SPECIAL(low_bits(lane))},
    {"shfl sync idx|up|down|bfly b32", shuffle},
    {"vote sync all|any|ballot pred|b32", vote},
    {"elect sync", elect},
    {"bar warp sync", [](auto& it) { return among_members(it, no_effect(it)); }},
};

}  // namespace simulator
