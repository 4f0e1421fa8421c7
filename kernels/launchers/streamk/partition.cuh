// The work that a Stream-K scheduler gives to each thread block. Python mirrors
// `Piece` and `Partition`. scheduler_walk.cpp defines the functions.
#pragma once

#include <cstdint>
#include <cuda_runtime.h>
#include <functional>

namespace cutlass::gemm {
namespace kernel::detail {
struct PersistentTileSchedulerSm90StreamKParams;
struct PersistentTileSchedulerSm100StreamKParams;
}  // namespace kernel::detail
namespace threadblock {
struct ThreadblockSwizzleStreamK;
}
}  // namespace cutlass::gemm

namespace pytest_cutlass {

// One block's stretch of K in one output tile.
struct Piece {
  int block;               // x + grid.x * (y + grid.y * z)
  int batch, row, column;  // of the tile
  int first, count;        // in K tiles
  int writes;              // how often the tile's epilogue runs on its account
  int slot, lock;          // the partial sum and the last lock that it uses; -1 for none
  int awaited, added;      // the exact count that it waits for in that lock, or -1; what it adds
};

// The workspace holds slots for partial sums, and then locks.
struct Partition {
  dim3 grid;
  int64_t slot_bytes, lock_bytes, locks_offset, workspace_bytes;
  int64_t cleared_offset, cleared_bytes;  // what the host sets to zero before a launch
  int64_t own_slots;  // each piece has one, and further blocks add them up; else each tile has one
  Piece const* pieces;  // each block's in its own order; valid until the next walk
  int64_t count;
};

// These take `grid` and `slot_bytes`, and fill in the pieces and `locks_offset`.
void walk(cutlass::gemm::kernel::detail::PersistentTileSchedulerSm90StreamKParams const&,
          dim3 cluster, Partition&);
void walk(cutlass::gemm::kernel::detail::PersistentTileSchedulerSm100StreamKParams const&,
          dim3 cluster, Partition&);

// Takes `grid`, and fills in the pieces.
void walk(cutlass::gemm::threadblock::ThreadblockSwizzleStreamK const&, int epilogue_fragments,
          Partition&);

// Gives `initialize` a workspace that is only an address, and fills in what it would clear.
void note_clearing(std::function<void(void*)> const& initialize, Partition&);

}  // namespace pytest_cutlass
