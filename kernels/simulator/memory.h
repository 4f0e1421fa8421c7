// From an address to the host's bytes. Every access is checked against its buffer or its window.
//
// A global address is the host's own. A shared one is `rank << 24 | offset`, also for a block's own
// memory, as measured on a GB200: kernels clear bit 24 to reach the first block of their pair.
#pragma once

#include "ordering.h"

namespace simulator {

enum class Space { kGeneric, kGlobal, kShared, kCluster, kLocal, kParameter };

constexpr int kRankShift = 24;
constexpr int kWindowShift = 60;  // a generic address has its space here, if that is not global

inline Space space_of(std::string const& name) {
  return name == "global"            ? Space::kGlobal
         : name == "shared::cluster" ? Space::kCluster
         : name == "local"           ? Space::kLocal
         : name == "param"           ? Space::kParameter
         : name.empty()              ? Space::kGeneric
                                     : Space::kShared;
}
inline std::string const kSpaces = "global|shared|shared::cta|shared::cluster|local|param";
inline Space space_of(Instruction const& instruction) {
  return space_of(instruction.first(kSpaces));
}

inline Word window_of(Space space) {
  return space == Space::kGlobal
             ? 0
             : Word(space == Space::kShared ? Space::kCluster : space) << kWindowShift;
}

// An operand in brackets.
struct Address {
  Address(Instruction const& instruction, size_t index) {
    Operand const& operand = instruction.operand(index);
    if (operand.size() < 2) instruction.unknown_operands();
    base = operand[0], offset = operand[1];
  }
  Word operator()(Warp& warp, int lane) const { return warp[base][lane] + warp[offset][lane]; }
  Slot base, offset;
};

inline char const* verb(Use use) { return writes(use) ? "writes " : "reads "; }

[[noreturn, gnu::cold]] inline void fail_outside_buffers(Job const& job, Word address, Word size,
                                                         Use use) {
  Buffer const* nearest = nullptr;
  Word least = Word(1) << 33;  // an offset that has wrapped at 32 bits is still its buffer's
  for (Buffer const* each = job.buffers; each != job.buffers + job.buffer_count; ++each) {
    Word const distance =
        address < each->start ? each->start - address : address + size - each->start - each->size;
    if (distance < least) least = distance, nearest = each;
  }
  std::string const what = text("illegal address: it ", verb(use), size, " bytes at ");
  if (!nearest) fail(what, Hex{address}, ", far from every buffer");
  fail(what, "byte ", int64_t(address - nearest->start), " of ", nearest->name, ", which has ",
       nearest->size, " bytes");
}

inline Shadow shadow_of(Memory memory, uint32_t number, void* start, Word size,
                        std::function<std::string(Word)> name) {
  return {memory, static_cast<uint8_t*>(start), std::move(name), number,
          std::vector<Ref<History>>(size / kCell + 1)};
}

inline void touch_buffer(Grid& grid, int index, Word offset, Word size, Use use) {
  std::optional<Shadow>& shadow = grid.shadows[index];
  if (!shadow) {
    Buffer const& buffer = grid.job.buffers[index];
    if (!grid.originals->count(index)) {
      if (!writes(use)) return void(grid.is_read[index] = true);
      (*grid.originals)[index] = contents_of(buffer);
      if (grid.is_read[index]) throw Restart();
    }
    shadow = shadow_of(Memory::kGlobal, ~index, reinterpret_cast<void*>(buffer.start), buffer.size,
                       [&buffer](Word at) { return text("byte ", at, " of ", buffer.name); });
    shadow->is_written = buffer.is_written;
  }
  touch(grid, *shadow, offset, size, use);
}

inline uint8_t* global_bytes(Grid& grid, Word address, Word size, Use use) {
  Job const& job = grid.job;
  for (Buffer const* each = job.buffers; each != job.buffers + job.buffer_count; ++each) {
    if (address - each->start < each->size && size <= each->start + each->size - address) {
      if (grid.tracker) touch_buffer(grid, each - job.buffers, address - each->start, size, use);
      return reinterpret_cast<uint8_t*>(address);
    }
  }
  fail_outside_buffers(job, address, size, use);
}

inline uint8_t* untracked_bytes(Block& block, uint32_t offset, Word size, Use use) {
  Job const& job = block.cluster.grid.job;
  if (offset < job.shared_start || offset + size > job.shared_end) {
    fail("illegal address: it ", verb(use), size, " bytes at byte ",
         int64_t(offset) - job.shared_start, " of shared memory, which has ",
         job.shared_end - job.shared_start, " bytes");
  }
  if (!block.live_warps) {
    fail("it ", verb(use), "the shared memory of the cluster's block ", block.rank,
         ", which has exited");
  }
  return block.shared.data() + offset;
}

inline uint8_t* shared_bytes(Block& block, uint32_t offset, Word size, Use use) {
  uint8_t* const bytes = untracked_bytes(block, offset, size, use);
  if (block.shadow) touch(block.cluster.grid, *block.shadow, offset, size, use);
  return bytes;
}

inline Block& block_of_rank(Cluster& cluster, Word rank) {
  if (rank >= cluster.blocks.size()) {
    fail("illegal address: it names block ", rank, " of a cluster of ", cluster.blocks.size());
  }
  return cluster.blocks[rank];
}

// A place in the shared memory of one of a cluster's blocks.
struct SharedPlace {
  uint8_t* bytes(Word size, Use use) const { return shared_bytes(*block, offset, size, use); }
  SharedPlace in_rank(Word rank) const { return {&block_of_rank(block->cluster, rank), offset}; }
  Block* block;
  uint32_t offset;
};

inline void check_alignment(Word address, Word alignment) {
  if (address & (alignment - 1)) {
    fail("misaligned address: it is ", address % alignment, " bytes past a multiple of ",
         alignment);
  }
}

inline SharedPlace shared_place(Warp& warp, Space space, Word address, Word alignment) {
  check_alignment(address, alignment);
  if (space == Space::kGeneric && Space(address >> kWindowShift) != Space::kCluster) {
    fail("illegal address: ", Hex{address}, " is not in shared memory");
  }
  Block& block = block_of_rank(warp.block.cluster, uint32_t(address) >> kRankShift);
  if (space == Space::kShared && &block != &warp.block) {
    fail("illegal address: it needs its own block's shared memory, and names block ", block.rank,
         "'s");
  }
  return {&block, uint32_t(field(address, 0, kRankShift))};
}

// `size` is a power of two, and the address must be a multiple of it.
inline uint8_t* locate(Warp& warp, int lane, Space space, Word address, Word size, Use use) {
  Job const& job = warp.grid.job;
  check_alignment(address, size);
  if (space == Space::kGeneric) space = Space(address >> kWindowShift);
  Word const offset = uint32_t(address);
  switch (space) {
    case Space::kShared:
    case Space::kCluster: return shared_place(warp, space, address, 1).bytes(size, use);
    case Space::kLocal:
      if (offset + size <= job.local_bytes) return &warp.local[lane * job.local_bytes + offset];
      fail("illegal address: it ", verb(use), "byte ", int32_t(offset), " of its ", job.local_bytes,
           " local bytes");
    case Space::kParameter:
      if (!writes(use) && offset + size <= job.parameter_bytes) return job.parameters + offset;
      fail("illegal address: it ", verb(use), "byte ", int32_t(offset), " of its parameters");
    default: return global_bytes(warp.grid, address, size, use);
  }
}

}  // namespace simulator
