// A step's operands in shared memory, and how the features get there.
#pragma once

#include "ops/voxel/operands.cuh"

namespace pytest_cutlass::voxel {

template <int Rows>
struct alignas(1024) Step {
  char rows[Rows][kStepBytes];  // swizzled
};

// A warp's copies of 32 rows of the features, chunk after chunk.
class Gather {
 public:
  // Which of the 32 rows this lane names.
  __device__ static int place() { return threadIdx.x % kLanesARow * kRowsACopy + group(); }

  // kAbsent gives zeros.
  __device__ Gather(Convolution const& problem, int row)
      : chunk_(problem.features), pitch_(problem.row_bytes), left_(problem.row_bytes) {
    CUTE_UNROLL
    for (int copy = 0; copy < kCopies; ++copy) {
      rows_[copy] = __shfl_sync(~0u, row, copy, kLanesARow);
    }
  }

  __device__ void copy_next(char* to) {
    CUTE_UNROLL
    for (int copy = 0; copy < kCopies; ++copy) {
      int const byte = swizzled(copy % 2 * kRowsACopy + group(), threadIdx.x % kLanesARow * kPiece);
      copy_piece(to + (copy * 32 + threadIdx.x % 32) * kPiece,
                 chunk_ + byte + uint64_t(unsigned(rows_[copy])) * pitch_,
                 rows_[copy] != kAbsent && byte < left_);
    }
    chunk_ += kStepBytes, left_ -= kStepBytes;
  }

 private:
  static constexpr int kLanesARow = kStepBytes / kPiece;
  static constexpr int kRowsACopy = 32 / kLanesARow, kCopies = 32 / kRowsACopy;

  __device__ static int group() { return threadIdx.x % 32 / kLanesARow; }

  char const* chunk_;
  unsigned pitch_;
  int left_;
  int rows_[kCopies];
};

}  // namespace pytest_cutlass::voxel
