// Hopper's wgmma: each warp of a group of four multiplies 16 rows of a by b, which is in shared
// memory.
//
// It is done when it starts, since ptxas keeps the accumulators' registers in order, and PTX does
// not.
#pragma once

#include "descriptors.h"
#include "fragments.h"
#include "paths.h"

namespace simulator {

constexpr int kWarpgroup = 4;  // warps

inline SharedMatrix wgmma_matrix(Word descriptor) {
  return {descriptor, Word(3) << 62, {std::array{16, 128, 64, 32}[descriptor >> 62]}};
}

inline Warp& first_of_group(Warp& warp) {
  return warp.block.warps[warp.index / kWarpgroup * kWarpgroup];
}

inline void begin_wgmma(Warp& warp) {
  constexpr size_t kGroupsKept = 16;  // a wait leaves at most 7 pending
  Warp& first = first_of_group(warp);
  if (!begin_access(warp, Unit::kWgmma, &first.wgmma, warp.wgmma_groups + 1)) return;
  auto& starts = first.wgmma_starts;
  starts.try_emplace(warp.wgmma_groups, warp.clock).first->second.join(warp.clock);
  if (starts.size() > kGroupsKept) starts.erase(starts.begin());
}

// The operands are d, a, b, any metadata with its selector, whether to add to d, the signs of float
// operands, and whether each 16-bit operand in shared memory is transposed.
inline Action wgmma(Instruction const& instruction) {
  Product form = product_of(instruction);
  form.m = 16;
  int const bits = form.a_type->bits;
  Operand const d = instruction.operand(0, form.m * form.n * form.d_type->bits / 32 / kLanes);
  Operand const a = instruction.operand(1);
  bool const is_sparse = form.k != form.depth, has_signs = !form.a_type->is_integer(),
             is_shared = a.size() == 1;
  int const adds = is_sparse ? 5 : 3,
            last = adds + 2 * has_signs + (bits == 16 ? 1 + is_shared : 0);
  instruction.expect_operands(last + 1);
  std::vector<Slot> slots(2);
  for (int i = 2; i <= last; ++i) slots.push_back(instruction.slot(i));
  return [=](Warp& warp) {
    auto const value = [&](int index) { return warp.uniform(slots[index]); };
    begin_wgmma(warp);
    Product product = form;
    product.adder = adder_of(warp.grid.job.capability, bits, *form.d_type);
    product.negates = has_signs && value(adds + 1) != value(adds + 2);
    Operands& in = operands;
    if (is_shared) {
      read_matrix(warp.block, wgmma_matrix(warp.uniform(a[0])),
                  {bits, bits, bits == 16 && value(last - 1)}, warp.index % kWarpgroup * product.m,
                  product.m, product.k,
                  [&](int row, int k, uint32_t code) { in.a[row][k] = code; });
    } else {
      read_a(warp, a, product, bits, in);
    }
    read_matrix(warp.block, wgmma_matrix(value(2)), {bits, bits, bits == 16 && value(last)}, 0,
                product.n, product.depth,
                [&](int column, int k, uint32_t code) { in.b[k][column] = code; });
    if (is_sparse) read_metadata(warp[slots[3]], value(4), product, bits, in);
    accumulate(warp, product, in, value(adds) & 1 ? &d : nullptr, d);
  };
}

// The four warps' parts are one operation. So once any warp has waited for it, all have read their
// operands and done what came before, and one thread may release those for the whole group.
inline Action wait_for_wgmma(Instruction const& instruction) {
  return [latest = instruction.slot(0)](Warp& warp) {
    Warp& leader = first_of_group(warp);
    size_t const first = leader.index;
    if (first + kWarpgroup > warp.block.warps.size())
      fail("illegal instruction: its group lacks warps");
    for (size_t i = first; i < first + kWarpgroup; ++i) {
      Word const& theirs = warp.block.warps[i].wgmma_groups;
      if (theirs + warp.uniform(latest) >= warp.wgmma_groups) continue;
      --warp.path->next;
      sleep_on(warp, theirs);
      return note_wait(warp, [i] { return text("the wgmma of warp ", i); });
    }
    Word const ended = warp.wgmma_groups - std::min(warp.uniform(latest), warp.wgmma_groups);
    await(warp, leader.wgmma, ended);
    if (auto const next = leader.wgmma_starts.lower_bound(ended);
        next != leader.wgmma_starts.begin())
      warp.clock.join(std::prev(next)->second);
  };
}

inline std::string const kWgmma = "wgmma mma_async sp? sync aligned m64n*k* ";

inline Rows const kWgmmaRows = {
    {kWgmma + "f16|f32 f16|bf16|tf32|e4m3|e5m2 f16|bf16|tf32|e4m3|e5m2", wgmma},
    {kWgmma + "satfinite? s32 [su]8 [su]8", wgmma},
    {"wgmma fence sync aligned", no_effect},
    {"wgmma commit_group sync aligned",
     [](auto&) -> Action { return [](Warp& warp) { ++warp.wgmma_groups; }; }},
    {"wgmma wait_group sync aligned", wait_for_wgmma},
};

}  // namespace simulator
