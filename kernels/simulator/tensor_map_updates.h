// Instructions with which a kernel changes a tensor map, and the fences that they need.
//
// TMA keeps the maps that it has read. So a changed one is stale until a fence acquires it, and
// tma.h refuses to use it meanwhile. The first such fence counts here for every block.
#pragma once

#include "memory.h"
#include "tensor_map.h"

namespace simulator {

constexpr Word kMapBytes = 128, kMapAlignment = 64;

inline TensorMap* map_at(Warp& warp, int lane, Space space, Word address, Use use) {
  locate(warp, lane, space, address + kMapBytes - kMapAlignment, kMapAlignment, use);
  return reinterpret_cast<TensorMap*>(locate(warp, lane, space, address, kMapAlignment, use));
}

// Sets a field, for the dimension `i` if it has one for each.
using Setter = void (*)(TensorMap& map, Word i, Word value);

inline Setter setter_of(Instruction const& instruction) {
#define SETTER(field, ...) \
  if (instruction.has(field)) return [](TensorMap& map, Word i, Word x) { (void)i, __VA_ARGS__; }
  SETTER("global_address", map.address = x);
  SETTER("global_stride", map.strides[i] = x);
  SETTER("global_dim", map.last[i] = x - 1);
  SETTER("box_dim", map.box[i] = std::min<uint32_t>(x, UINT16_MAX));
  SETTER("element_stride", map.steps[i] = std::min<uint32_t>(x, UINT8_MAX));
  // A kernel may build a map from zeros, and it is one once it has a rank.
  SETTER("rank", map.rank = x + 1, map.mark = TensorMap::kMark);
  // The ISA has f32.ftz before f64 and bf16, and the driver after them.
  SETTER("elemtype", map.type = x == 8 ? 10 : x == 9 || x == 10 ? x - 1 : x % kMapTypes);
  SETTER("interleave_layout", map.interleave = x);
  SETTER("fill_mode", map.fills_with_nan = x);
  return [](TensorMap& map, Word, Word mode) {
    if (mode > kSwizzle128) not_simulated("a tensor map's swizzle mode ", mode);
    map.swizzle = mode;
  };
}

// TMA finds a bad value only when it uses the map, which a kernel need never do.
inline Action replace_field(Instruction const& instruction) {
  bool const has_index = instruction.has("*_dim|*_stride"),
             is_stride = instruction.has("global_stride");
  instruction.expect_operands(2 + has_index);
  return [=, space = space_of(instruction), address = Address(instruction, 0),
          set = setter_of(instruction), ordinal = instruction.slot(1),
          source = instruction.slot(1 + has_index)](Warp& warp) {
    each(warp.active, [&](int lane) {
      TensorMap& map = *map_at(warp, lane, space, address(warp, lane), Use::kWrite);
      Word const index = has_index ? warp[ordinal][lane] : 0;
      if (index + is_stride >= TensorMap::kMostRank) fail("a tensor map has no such field ", index);
      set(map, index, warp[source][lane]);
      map.is_stale = true;
    });
    ++warp.grid.changes;
  };
}

inline Action publish_map(Instruction const& instruction) {
  return [to = Address(instruction, 0), from = Address(instruction, 1),
          size = instruction.slot(2)](Warp& warp) {
    Word const bytes = warp.uniform(size);
    if (bytes != kMapBytes) fail("it gives a tensor map ", bytes, " bytes");
    int const lane = warp.leader();
    TensorMap* const map = map_at(warp, lane, Space::kGlobal, to(warp, lane), Use::kWrite);
    std::memcpy(map, map_at(warp, lane, Space::kShared, from(warp, lane), Use::kRead), kMapBytes);
    map->is_stale = true;
    ++warp.grid.changes;
  };
}

// A fence is no access, and may name any address. Most of CUTLASS's epilogue warps give it null.
inline Action acquire_map(Instruction const& instruction) {
  return [address = Address(instruction, 0)](Warp& warp) {
    Job const& job = warp.grid.job;
    each(warp.active, [&](int lane) {
      Word const start = address(warp, lane);
      auto const holds = [&](Buffer const& it) {
        return start >= it.start && start - it.start + kMapBytes <= it.size;
      };
      if (std::none_of(job.buffers, job.buffers + job.buffer_count, holds)) return;
      auto const map = reinterpret_cast<TensorMap*>(start);
      if (map->mark == TensorMap::kMark) map->is_stale = false;
    });
  };
}

}  // namespace simulator
