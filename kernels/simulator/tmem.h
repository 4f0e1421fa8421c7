// Blackwell's tensor memory: 128 lanes of 512 words, allocated by columns.
//
// An address is `lane << 16 | column`. Warp w reaches only the 32 lanes from 32 * (w % 4) on.
#pragma once

#include "memory.h"
#include "paths.h"

namespace simulator {

constexpr int kQuarter = 32;  // lanes

struct Cell {
  explicit Cell(Word address) : lane(field(address, 16, 16)), column(field(address, 0, 16)) {}
  int lane, column;
};

// The words from that cell on, along its lane.
inline uint32_t* tmem_words(Block& block, Cell cell, int down, int across, int count,
                            Use use = Use::kRead) {
  int const lane = cell.lane + down, column = cell.column + across;
  if (lane >= TensorMemory::kLanes)
    fail("illegal address: it uses lane ", lane, " of tensor memory");
  for (int unit = column / TensorMemory::kUnit; unit * TensorMemory::kUnit < column + count;
       ++unit) {
    uint32_t const bit = unit < 32 ? 1u << unit : 0;
    if (!(block.tmem.allocated & bit)) {
      fail("illegal address: it uses column ", std::max(column, unit * TensorMemory::kUnit),
           " of tensor memory, which ",
           block.tmem.freed & bit ? "has been freed" : "is not allocated");
    }
  }
  int const index = lane * TensorMemory::kPitch + column;
  if (block.tmem.shadow) touch(block.cluster.grid, *block.tmem.shadow, 4 * index, 4 * count, use);
  return &block.tmem.cells[index];
}

// A bit for each unit, from column 0 on.
inline uint32_t units_of(uint32_t columns) {
  if (columns < TensorMemory::kUnit || columns > TensorMemory::kColumns ||
      columns & (columns - 1)) {
    fail(
        "illegal instruction: tensor memory comes in a power of two from 32 to 512 columns, and "
        "not in ",
        columns);
  }
  return low_bits(columns / TensorMemory::kUnit);
}

// Each block of a pair allocates and frees for itself, and then waits until the other has too.
inline Action with_peer(Instruction const& instruction, Action action) {
  if (!instruction.has("cta_group::2")) return action;
  return [=](Warp& warp) {
    action(warp);
    Word const& theirs = block_of_rank(warp.block.cluster, warp.block.rank ^ 1).tmem.meetings;
    if (theirs >= ++warp.block.tmem.meetings) return;
    sleep_on(warp, theirs);
    note_wait(warp, [] { return "the other block of its pair"; });
  };
}

inline Action allocate_tmem(Instruction const& instruction) {
  return with_peer(instruction, [space = space_of(instruction), to = Address(instruction, 0),
                                 count = instruction.slot(1)](Warp& warp) {
    TensorMemory& tmem = warp.block.tmem;
    uint32_t const columns = warp.uniform(count), units = units_of(columns);
    if (!tmem.may_allocate) fail("it allocates tensor memory after giving up the permit");
    uint32_t column = 0;
    while (tmem.allocated & units << column / TensorMemory::kUnit) column += columns;
    if (column + columns > TensorMemory::kColumns)
      fail("a deadlock: it waits for tensor memory that its own block holds");
    tmem.cells.resize(TensorMemory::kLanes * TensorMemory::kPitch, kPoison * 0x01010101u);
    if (warp.grid.tracker && !tmem.shadow) {
      auto const name = [block = warp.block.index](Word at) {
        return text("lane ", at / 4 / TensorMemory::kPitch, ", column ",
                    at / 4 % TensorMemory::kPitch, " of the tensor memory of ", name_of(block));
      };
      tmem.shadow = shadow_of(Memory::kTensor, ++warp.grid.tracker->shadows, tmem.cells.data(),
                              4 * tmem.cells.size(), name);
    }
    tmem.allocated |= units << column / TensorMemory::kUnit;
    tmem.allocation = warp.grid.doing;
    std::memcpy(shared_place(warp, space, to(warp, warp.leader()), 4).bytes(4, Use::kWrite),
                &column, 4);
    ++warp.grid.changes;
  });
}

inline Action free_tmem(Instruction const& instruction) {
  Slot const address = instruction.slot(0), count = instruction.slot(1);
  return with_peer(instruction, [=](Warp& warp) {
    Cell const first(warp.uniform(address));
    uint32_t const columns = warp.uniform(count), units = units_of(columns);
    for (int lane = 0; lane < TensorMemory::kLanes; ++lane)
      tmem_words(warp.block, first, lane, 0, columns, Use::kWrite);
    uint32_t const placed = units << first.column / TensorMemory::kUnit;
    warp.block.tmem.allocated &= ~placed;
    warp.block.tmem.freed |= placed;
  });
}

inline void check_tmem_is_free(Block& block) {
  if (!block.tmem.allocated) return;
  block.cluster.grid.doing = block.tmem.allocation;
  fail("leaked tensor memory: the block exits with ",
       __builtin_popcount(block.tmem.allocated) * TensorMemory::kUnit, " columns allocated");
}

// The lane and the column that a thread's register `i` holds, from the instruction's address.
using Fragment = std::pair<int, int> (*)(int thread, int i);

inline Fragment fragment_of(std::string const& shape) {
  if (shape == "32x32b") return [](int thread, int i) { return std::pair(thread, i); };
  if (shape == "16x32bx2") return [](int thread, int i) { return std::pair(thread % 16, i); };
  if (shape == "16x64b") {
    return [](int thread, int i) {
      return std::pair(thread / 4 + thread % 2 * 8, thread / 2 % 2 + 2 * i);
    };
  }
  if (shape == "16x128b") {
    return
        [](int thread, int i) { return std::pair(thread / 4 + i % 2 * 8, thread % 4 + i / 2 * 4); };
  }
  return [](int thread, int i) {
    return std::pair(thread / 4 + i / 2 % 2 * 8, i % 2 + thread % 4 * 2 + i / 4 * 8);
  };
}

// With the shape 16x32bx2, the upper 16 threads start at an offset that follows the address.
// A packed register holds the low halves of two columns.
inline Action move_tmem(Instruction const& instruction) {
  bool const is_load = instruction.has("ld"), has_halves = instruction.has("16x32bx2");
  int const packing = instruction.has("*pack::16b") ? 2 : 1;
  Operand const registers = instruction.operand(is_load ? 0 : 1 + has_halves);
  Slot const offset = has_halves ? instruction.slot(1 + is_load) : 0;
  return [=, address = Address(instruction, is_load),
          fragment = fragment_of(instruction.first("*x*b*"))](Warp& warp) {
    Cell const first(address(warp, warp.leader()));
    if (!is_load) {
      begin_access(warp, Unit::kTmemStore, &warp.tmem_stores);
    } else if (Access* const load = begin_access(warp, Unit::kTmemLoad, &warp.tmem_loads)) {
      load->end_of_reads = stamp_of(warp.block.cluster, warp.stored_tmem_loads, load->end.time);
    }
    int const second_half = has_halves ? warp.uniform(offset) : 0;
    for (size_t i = 0; i < registers.size(); ++i) {
      Register& values = warp[registers[i]];
      for (int thread = 0; thread < kLanes; ++thread) {
        auto const [down, across] = fragment(thread, i);
        if ((first.lane + down) / kQuarter != warp.index % 4) {
          fail("illegal address: lane ", first.lane + down, " of tensor memory is another warp's");
        }
        uint32_t* const cells =
            tmem_words(warp.block, first, down, across * packing + thread / 16 * second_half,
                       packing, is_load ? Use::kRead : Use::kWrite);
        if (is_load) {
          values[thread] = packing == 1 ? cells[0] : uint16_t(cells[0]) | cells[1] << 16;
        } else {
          for (int j = 0; j < packing; ++j) cells[j] = field(values[thread], 16 * j, 32 / packing);
        }
      }
    }
    ++warp.grid.changes;
  };
}

inline Action wait_for_tmem(Instruction const& instruction) {
  return [moves = instruction.has("wait::ld") ? &Warp::tmem_loads : &Warp::tmem_stores](
             Warp& warp) { await(warp, warp.*moves, (warp.*moves).time); };
}

inline std::string const kTmemShapes = " 32x32b|16x64b|16x128b|16x256b|16x32bx2 x[1-9]* b32";

inline Rows const kTmemRows = {
    {"tcgen05 alloc cta_group::[12] sync aligned shared::cta? b32", allocate_tmem},
    {"tcgen05 dealloc cta_group::[12] sync aligned b32", free_tmem},
    {"tcgen05 relinquish_alloc_permit cta_group::[12] sync aligned",
     [](auto&) -> Action { return [](Warp& warp) { warp.block.tmem.may_allocate = false; }; }},
    {"tcgen05 ld sync aligned pack::16b?" + kTmemShapes, move_tmem},
    {"tcgen05 st sync aligned unpack::16b?" + kTmemShapes, move_tmem},
    {"tcgen05 wait::ld|wait::st sync aligned", wait_for_tmem},
    {"tcgen05 fence::before_thread_sync|fence::after_thread_sync", fence},
};

}  // namespace simulator
