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

// TMA finds a bad value only when it uses the map, which a kernel need never do.
inline Action replace_field(Instruction const& instruction) {
  bool const is_address = instruction.has("global_address"),
             is_stride = instruction.has("global_stride");
  instruction.expect_operands(is_address ? 2 : 3);
  return [=, space = space_of(instruction), address = Address(instruction, 0),
          ordinal = instruction.slot(1), source = instruction.slot(2 - is_address)](Warp& warp) {
    each(warp.active, [&](int lane) {
      TensorMap& map = *map_at(warp, lane, space, address(warp, lane), Use::kWrite);
      Word const index = is_address ? 0 : warp[ordinal][lane], value = warp[source][lane];
      if (index + is_stride >= TensorMap::kMostRank) fail("a tensor map has no such field ", index);
      if (is_address) {
        map.address = value;
      } else if (is_stride) {
        map.strides[index] = value;
      } else {
        map.last[index] = value - 1;
      }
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
      TensorMap* const map = map_at(warp, lane, Space::kGlobal, start, Use::kRead);
      if (map->mark == TensorMap::kMark) map->is_stale = false;
    });
  };
}

}  // namespace simulator
