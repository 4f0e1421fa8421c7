// What both voxel convolutions share: how operands reach shared memory, and how sums leave.
//
// A step multiplies 32 input channels of one tap. Both operands are then rows of 128 bytes under
// the 128-byte swizzle, which ldmatrix and wgmma read without bank conflicts. The tensor
// cores truncate them to TF32.
#pragma once

#include "ops/voxel/tiles.cuh"

#include "cute/tensor.hpp"

namespace pytest_cutlass::voxel {

using Tf32 = cutlass::tfloat32_t;

constexpr int kChunk = 32;  // input channels a step
constexpr int kVector = 4;  // floats a copy

struct Operands {
  float const* features;  // [source voxels, in_channels]
  float const* weights;   // [out_channels, in_channels, taps]
  float* output;          // [target voxels, out_channels]
  int in_channels, out_channels;

  __host__ __device__ int chunks() const { return in_channels / kChunk; }
  __host__ __device__ int columns() const {
    return out_channels > 64 ? 128 : out_channels > 32 ? 64 : 32;
  }
  __host__ __device__ int column_tiles() const { return (out_channels - 1) / columns() + 1; }
};

struct Convolution : Topology, Operands {
  float* packed;  // [column tiles, taps, chunks], each a step's image of shared memory

  __host__ __device__ int64_t packed_size() const {
    return int64_t(column_tiles()) * columns() * taps() * in_channels;
  }
  __device__ float const* packed_tap(int column_tile, int tap) const {
    return packed + (int64_t(column_tile) * taps() + tap) * in_channels * columns();
  }
};

template <int Rows>
using StepLayout = decltype(cute::composition(
    cute::Swizzle<3, 2, 3>{},
    cute::Layout<cute::Shape<cute::Int<Rows>, cute::Int<kChunk>>,
                 cute::Stride<cute::Int<kChunk>, cute::_1>>{}));

template <int Rows>
struct alignas(1024) Step {
  Tf32 data[Rows * kChunk];
};

// For each element of `packed`.
struct PackWeight {
  Convolution problem;

  __device__ void operator()(int index) const {
    int const columns = problem.columns(), step = index / (columns * kChunk);
    int const column = index / kChunk % columns, depth = index % kChunk;
    int const chunk = step % problem.chunks(), tap = step / problem.chunks() % problem.taps();
    int const column_tile = step / problem.chunks() / problem.taps();
    // A thread's sums are columns 2t and 2t + 1 of every eight. Make two such pairs one vector.
    int const shuffled = (column & ~14) | (column & 6) << 1 | (column & 8) >> 2;
    int64_t const out = column_tile * columns + shuffled, in = chunk * kChunk + depth;
    int64_t const from = (out * problem.in_channels + in) * problem.taps() + tap;
    problem.packed[step * columns * kChunk + StepLayout<128>{}(column, depth)] =
        out < problem.out_channels ? problem.weights[from] : 0;
  }
};

// A warp's copies of 32 rows of the features, chunk after chunk.
class Gather {
 public:
  // Which of the 32 rows this lane names.
  __device__ static int place() { return threadIdx.x % kLanesARow * kRowsACopy + group(); }

  // kAbsent gives zeros, which are written without a read.
  __device__ Gather(Operands const& operands, int row)
      : chunk_(operands.features), pitch_(operands.in_channels * sizeof(float)) {
    CUTE_UNROLL
    for (int copy = 0; copy < kCopies; ++copy) {
      rows_[copy] = __shfl_sync(~0u, row, copy, kLanesARow);
    }
  }

  __device__ void copy_next(Tf32* to) {
    CUTE_UNROLL
    for (int copy = 0; copy < kCopies; ++copy) {
      // The swizzle is its own inverse, so it can apply to the source.
      int const line = copy % 2 * kRowsACopy + group();
      int const depth = StepLayout<32>{}(line, threadIdx.x % kLanesARow * kVector) % kChunk;
      auto const* const from =
          reinterpret_cast<char const*>(chunk_ + depth) + uint64_t(unsigned(rows_[copy])) * pitch_;
      cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(
          *reinterpret_cast<uint4 const*>(from),
          reinterpret_cast<uint4*>(to)[copy * 32 + threadIdx.x % 32], rows_[copy] != kAbsent);
    }
    chunk_ += kChunk;
  }

 private:
  static constexpr int kLanesARow = kChunk / kVector;
  static constexpr int kRowsACopy = 32 / kLanesARow, kCopies = 32 / kRowsACopy;

  __device__ static int group() { return threadIdx.x % 32 / kLanesARow; }

  float const* chunk_;
  unsigned pitch_;
  int rows_[kCopies];
};

// A thread's sums of a 16-row fragment, to its two output rows. Streaming stores leave L2 to the
// features.
template <class Sums>
__device__ void scatter(Operands const& operands, Sums const& sums, int2 rows, int column_tile) {
  constexpr int kColumns = 2 * decltype(cute::size(sums))::value;
  int const first = column_tile * kColumns + threadIdx.x % 4 * kVector;
  CUTE_UNROLL
  for (int half = 0; half < 2; ++half) {
    int const row = half ? rows.y : rows.x;
    float* const to = operands.output + int64_t(row) * operands.out_channels + first;
    CUTE_UNROLL
    for (int column = 0; column < kColumns; column += 4 * kVector) {
      int const sum = column / 2 + 2 * half;
      if (row != kAbsent && first + column < operands.out_channels) {
        __stcs(reinterpret_cast<float4*>(to + column),
               {sums(sum), sums(sum + 1), sums(sum + 4), sums(sum + 5)});
      }
    }
  }
}

}  // namespace pytest_cutlass::voxel
