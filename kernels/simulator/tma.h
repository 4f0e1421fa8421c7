// The tensor memory accelerator: boxes of a tensor, to and from shared memory.
//
// A box is a list of lines along the tensor's first dimension, which lie end to end in shared
// memory. A load fills what is outside the tensor with zeros, and a store leaves it out. But
// a store writes whole chunks of 16 bytes, even where the tensor ends a line within one.
//
// A copy may read its map until it ends, or until its thread waits for its bulk group, as loads
// can too.
#pragma once

#include <map>

#include "accesses.h"
#include "copies.h"
#include "formats.h"
#include "swizzle.h"
#include "tensor_map_updates.h"

namespace simulator {

using Coordinates = std::array<int64_t, TensorMap::kMostRank>;

struct Box {
  TensorMap map;  // as it was when the copy started
  Coordinates start;
  Coordinates offsets;  // im2col's, by dimension

  Swizzle swizzle() const { return {map.swizzle_bytes(), map.swizzle == kSwizzle128Atom32}; }

  int lines() const {
    if (map.is_im2col) return map.box[1];
    int count = 1;
    for (int i = 1; i < map.rank; ++i) count *= (map.box[i] + map.steps[i] - 1) / map.steps[i];
    return count;
  }

  // Checks the box's place, and gives the start of its block's shared memory. A swizzle keeps each
  // chunk within its line.
  uint8_t* shared_memory(SharedPlace place, Use use) const {
    return place.bytes(lines() * map.line_bytes(), use) - place.offset;
  }

  // im2col walks the pixels between the map's corners, and then goes on to the next image.
  void advance(Coordinates& at) const {
    for (int i = 1; i < map.rank; ++i) {
      at[i] += map.steps[i];
      if (map.is_im2col && i == map.rank - 1) return;
      if (map.is_im2col ? at[i] <= int64_t(map.last[i]) + map.upper[i - 1]
                        : at[i] < start[i] + map.box[i])
        return;
      at[i] = map.is_im2col ? map.lower[i - 1] : start[i];
    }
  }

  // Calls `action(line, inside, first, count)`: `inside` is that range of the line's bytes, in the
  // tensor.
  template <class Action>
  void each_line(Grid& grid, Use use, Action action) const {
    int64_t const from = std::max<int64_t>(start[0], 0) * map.bits() / 8;
    int64_t to = std::min(start[0] + map.box[0], int64_t(map.last[0]) + 1) * map.bits() / 8;
    if (writes(use)) to = (to + kChunk - 1) / kChunk * kChunk;
    Coordinates at = start;
    for (int line = 0, count = lines(); line < count; ++line, advance(at)) {
      Word address = map.address + from;
      bool is_inside = from < to;
      for (int i = 1; i < map.rank; ++i) {
        is_inside &= Word(at[i] + offsets[i]) <= map.last[i];
        address += (at[i] + offsets[i]) * map.strides[i - 1];
      }
      if (!is_inside)
        action(line, nullptr, 0, 0);
      else
        action(line, global_bytes(grid, address, to - from, use), from - start[0] * map.bits() / 8,
               to - from);
    }
  }
};

constexpr int kMostLineBytes = 256 * 8;

// Returns the bytes that count toward the barrier, among which padding is not.
inline int load_box(Box const& box, SharedPlace to) {
  TensorMap const& map = box.map;
  int const packed = map.box[0] * map.bits() / 8, chunks = map.line_bytes() / kChunk;
  uint8_t* const shared = box.shared_memory(to, Use::kWrite);
  Swizzle const swizzle = box.swizzle();
  int const filled = packed / chunks;
  box.each_line(to.block->cluster.grid, Use::kRead,
                [&](int line, uint8_t const* inside, int first, int count) {
                  uint32_t words[kMostLineBytes / 4];
                  auto const bytes = static_cast<uint8_t*>(std::memset(words, 0, packed));
                  std::copy_n(inside, count, bytes + first);
                  for (int i = 0; map.type == kMapTf32 && i < map.box[0]; ++i)
                    words[i] = encode(kTf32, bit_cast<float>(words[i]));
                  for (int i = 0; i < chunks; ++i) {
                    std::memcpy(shared + swizzle(to.offset + (line * chunks + i) * kChunk),
                                bytes + i * filled, filled);
                  }
                });
  return packed * box.lines();
}

// A store takes a 6-bit element from the low bits of each byte.
inline void drop_padding(uint8_t* bytes, int count) {
  for (int i = 0; i < count / 4; ++i) {
    uint32_t word = 0;
    for (int j = 0; j < 4; ++j) word |= field(bytes[4 * i + j], 0, 6) << 6 * j;
    std::memcpy(bytes + 3 * i, &word, 3);
  }
}

// As `red.add` does, with elements of the map's type.
inline void add_elements(TensorMap const& map, uint8_t const* from, int count, uint8_t* to) {
  static std::map<int, std::string> const types = {{kMapU32, "u32"},
                                                   {kMapS32, "s32"},
                                                   {kMapF16, "noftz.f16"},
                                                   {kMapF32, "f32"},
                                                   {kMapBf16, "noftz.bf16"}};
  if (!types.count(map.type)) not_simulated("a sum into a tensor map's type ", +map.type);
  Instruction red;
  red.words = split("add." + types.at(map.type), '.');
  auto const add = atomic_operation(red);
  for (int i = 0, bytes = map.bits() / 8; i < count; i += bytes) {
    Word const value = add(read_element(to + i, bytes), read_element(from + i, bytes), 0);
    copy_element(to + i, &value, bytes);
  }
}

inline void store_box(Box const& box, SharedPlace from, bool adds) {
  int const chunks = box.map.line_bytes() / kChunk;
  uint8_t const* const shared = box.shared_memory(from, Use::kRead);
  Swizzle const swizzle = box.swizzle();
  box.each_line(from.block->cluster.grid, adds ? Use::kUpdate : Use::kWrite,
                [&](int line, uint8_t* inside, int first, int count) {
                  if (!count) return;
                  uint8_t bytes[kMostLineBytes];
                  for (int i = 0; i < chunks; ++i) {
                    std::memcpy(bytes + i * kChunk,
                                shared + swizzle(from.offset + (line * chunks + i) * kChunk),
                                kChunk);
                  }
                  if (box.map.type == kMapPaddedU6) drop_padding(bytes, chunks * kChunk);
                  if (adds) return add_elements(box.map, bytes + first, count, inside);
                  std::copy_n(bytes + first, count, inside);
                });
}

inline void check_modelled(TensorMap const& map, Use use) {
  if (map.interleave) not_simulated("an interleaved tensor map");
  if (map.fills_with_nan) not_simulated("a tensor map that fills with NaN");
  if (map.swizzle > kSwizzle128Atom32) not_simulated("a tensor map's swizzle ", +map.swizzle);
  if (map.swizzle && map.line_bytes() < map.swizzle_bytes())
    not_simulated("a box narrower than its swizzle");
  bool const flushes = map.type == kMapTf32 - 1 || map.type == kMapTf32 + 1;
  if (flushes || (use == Use::kWrite && map.type == kMapPaddedU4))
    not_simulated("a tensor map's type ", +map.type);
}

// A function that reads a lane's box from the operands. `index` is that of the map and its
// coordinates.
inline auto box_reader(Instruction const& instruction, int index, Use use) {
  int const rank = instruction.first("[1-5]d")[0] - '0';
  Operand const tensor = instruction.operand(index, 2 + rank);
  Operand const offsets = instruction.has("im2col") ? instruction.operand(3, rank - 2) : Operand();
  return [=, address = Address(instruction, index), is_im2col = instruction.has("im2col*")](
             Warp& warp, int lane) {
    Box box{};
    std::memcpy(&box.map, map_at(warp, lane, Space::kGeneric, address(warp, lane), Use::kConsult),
                sizeof box.map);
    if (box.map.mark != TensorMap::kMark)
      fail("illegal instruction: its tensor map was never encoded");
    if (box.map.rank != rank || box.map.is_im2col != is_im2col) {
      fail("illegal instruction: its tensor map is ", box.map.is_im2col ? "im2col" : "tiled",
           ", of rank ", +box.map.rank);
    }
    if (box.map.is_stale) fail("its tensor map has changed, and no fence has acquired it since");
    if (!box.map.is_aligned()) fail("misaligned address: its tensor map's base or a stride");
    if (!box.map.has_valid_box()) fail("illegal instruction: its tensor map's box is invalid");
    check_modelled(box.map, use);
    for (int i = 0; i < rank; ++i) {
      box.start[i] = int32_t(warp[tensor[2 + i]][lane]);
      if (use == Use::kWrite && box.start[i] < 0)
        fail("illegal instruction: it stores at a negative coordinate");
    }
    if (box.start[0] * box.map.bits() % (8 * kChunk)) {
      fail("illegal instruction: its box starts at element ", box.start[0],
           ", which is not aligned to 16 bytes");
    }
    for (size_t i = 0; i < offsets.size(); ++i)
      box.offsets[i + 1] = field(warp[offsets[i]][lane], 0, 16 / (rank - 2));
    return box;
  };
}

constexpr int kBoxAlignment = 128;

// A wait for its bulk group tells that it has read its source and its map.
inline Operation begin_bulk_copy(Warp& warp, Unit unit) {
  Operation operation = begin_operation(warp, unit, &warp.bulk_copies.started);
  if (Access* const access = operation.access) {
    access->end_of_reads = access->end;
    access->end = stamp_of(warp.block.cluster, warp.bulk_writes, access->end.time);
  }
  return operation;
}

inline Action load_tensor(Instruction const& instruction) {
  bool const multicasts = instruction.has("multicast::cluster"),
             is_for_pair = instruction.has("cta_group::2");
  Slot const mask = multicasts ? instruction.slot(3 + instruction.has("im2col")) : 0;
  Space const space = space_of(instruction.first("shared*"));
  return [=, to = Address(instruction, 0), signal = Address(instruction, 2),
          read_box = box_reader(instruction, 1, Use::kRead)](Warp& warp) {
    each(warp.active, [&](int lane) {
      Operation const reads_map = begin_bulk_copy(warp, Unit::kBulkLoad);
      Box const box = read_box(warp, lane);
      SharedPlace const place = shared_place(warp, space, to(warp, lane), kBoxAlignment);
      SharedPlace const barrier =
          shared_place(warp, Space::kCluster, signal(warp, lane), sizeof(Mbarrier));
      if ((place.block->rank ^ barrier.block->rank) > is_for_pair)
        fail("its barrier is in another block than its data");
      Mask const ranks = multicasts ? uint16_t(warp[mask][lane]) : 1 << place.block->rank;
      int const first =
          ranks >> place.block->rank & 1 ? place.block->rank : __builtin_ffs(ranks) - 1;
      each(ranks, [&](int rank) {
        // In a pair, the signal goes to the block with the parity of the barrier's.
        int const signalled = is_for_pair ? (rank & ~1) | (barrier.block->rank & 1) : rank;
        auto const load = [=] {
          end_with(barrier.in_rank(signalled));
          complete_load(barrier.in_rank(signalled), load_box(box, place.in_rank(rank)));
        };
        warp.block.loads.push_back(
            {warp.grid.doing, rank == first ? reads_map : begin_bulk_copy(warp, Unit::kBulkLoad),
             load});
      });
      start_copy(warp, warp.bulk_copies, 1u << lane, true, {}, nullptr);
    });
  };
}

inline Action store_tensor(Instruction const& instruction) {
  return [from = Address(instruction, 1), adds = instruction.has("add"),
          read_box = box_reader(instruction, 0, Use::kWrite)](Warp& warp) {
    // One for all lanes, since CUTLASS's epilogues have each of the 32 store the same box.
    Operation const operation = begin_bulk_copy(warp, Unit::kBulkStore);
    each(warp.active, [&](int lane) {
      SharedPlace const place = shared_place(warp, Space::kShared, from(warp, lane), kBoxAlignment);
      if (warp.grid.tracker) warp.grid.tracker->current = operation;
      start_copy(warp, warp.bulk_copies, 1u << lane, warp.grid.delays(), operation,
                 [=, box = read_box(warp, lane)] { store_box(box, place, adds); });
    });
  };
}

// Plain bytes, with no tensor map.
inline Action load_bytes(Instruction const& instruction) {
  return [space = space_of(instruction.first("shared*")), to = Address(instruction, 0),
          from = Address(instruction, 1), size = instruction.slot(2),
          signal = Address(instruction, 3)](Warp& warp) {
    each(warp.active, [&](int lane) {
      uint32_t const bytes = warp[size][lane];
      check_alignment(from(warp, lane) | bytes, kChunk);
      SharedPlace const place = shared_place(warp, space, to(warp, lane), kChunk);
      SharedPlace const barrier = shared_place(warp, space, signal(warp, lane), sizeof(Mbarrier));
      auto const load = [=, &grid = warp.grid, source = from(warp, lane)] {
        end_with(barrier);
        // It cannot take less than a chunk, so the last need only start within the buffer.
        if (bytes) {
          std::copy_n(global_bytes(grid, source, bytes - kChunk + 1, Use::kRead), bytes,
                      place.bytes(bytes, Use::kWrite));
        }
        complete_load(barrier, bytes);
      };
      warp.block.loads.push_back({warp.grid.doing, begin_operation(warp, Unit::kBulkLoad), load});
    });
    ++warp.grid.changes;
  };
}

inline Rows const kTmaRows = {
    {"cp async bulk shared::cta|shared::cluster global mbarrier::complete_tx::bytes "
     "L2::cache_hint?",
     load_bytes},
    {"cp async bulk tensor [1-5]d shared::cta|shared::cluster global tile|im2col? "
     "mbarrier::complete_tx::bytes"
     " multicast::cluster? cta_group::[12]? L2::cache_hint?",
     load_tensor},
    {"cp async bulk tensor [1-5]d global shared::cta tile|im2col_no_offs? bulk_group "
     "L2::cache_hint?",
     store_tensor},
    {"cp reduce async bulk tensor [1-5]d global shared::cta add tile? bulk_group L2::cache_hint?",
     store_tensor},
    {"cp async bulk prefetch tensor [1-5]d L2 global tile|im2col? L2::cache_hint?", no_effect},
    {"tensormap replace tile global|shared|shared::cta? b1024 b32|b64 global_address|rank|elemtype"
     "|global_dim|box_dim|global_stride|element_stride|interleave_layout|swizzle_mode|fill_mode",
     replace_field},
    {"tensormap cp_fenceproxy global shared::cta tensormap::generic release cta|cluster|gpu|sys "
     "sync aligned",
     publish_map},
    {"fence proxy tensormap::generic acquire cta|cluster|gpu|sys", acquire_map},
    {"fence proxy tensormap::generic release cta|cluster|gpu|sys", fence},
};

}  // namespace simulator
