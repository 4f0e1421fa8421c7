// mma_igemm: an implicit GEMM over the tiles of tiles.cuh, for narrow channels, and for sm80 and
// later.
//
// A warp takes half a slab by up to 64 output channels, and waits for no other warp. It loads both
// operands straight into mma.sync's registers, so L1 keeps the weights and the rows that taps
// share. Four lanes read a step of a row, and the order of the channels within it does not matter.
// The rows' numbers are read a batch of steps ahead.
#pragma once

#include "ops/voxel/operands.cuh"

namespace pytest_cutlass::voxel::mma {

constexpr int kThreads = kSlabRows;
constexpr int kOwnRows = 4;  // of a lane: two in each of two fragments

// What a lane reads of a row, in one step.
template <int StepBytes>
using Quarter = std::conditional_t<StepBytes == kMmaBytes, uint2, uint4>;

// Keeps the compiler from working it out anew, in 64 bits, for each load.
template <class T>
__device__ T const* kept(T const* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

template <class Element, int Columns, int StepBytes>
__device__ void add_step(float (&sums)[2][Columns / 2], Quarter<StepBytes> const* a,
                         Quarter<StepBytes> const* b) {
  using Depths = uint2 const[StepBytes / kMmaBytes];
  auto* const rows = reinterpret_cast<Depths*>(a);
  auto* const columns = reinterpret_cast<Depths*>(b);
  CUTE_UNROLL
  for (int k = 0; k < StepBytes / kMmaBytes; ++k) {
    CUTE_UNROLL
    for (int half = 0; half < 2; ++half) {
      uint2 const upper = rows[2 * half][k], lower = rows[2 * half + 1][k];
      CUTE_UNROLL
      for (int part = 0; part < Columns / 8; ++part) {
        Mma<Element>::add(sums[half] + 4 * part, {upper.x, lower.x, upper.y, lower.y},
                          columns[part][k].x, columns[part][k].y);
      }
    }
  }
}

// One chunk of the channels, for a word of taps. `inputs` and `packed` are at the word's first tap.
template <class Element, int Columns, int StepBytes>
__device__ void add_taps(float (&sums)[2][Columns / 2], Convolution const& problem, unsigned taps,
                         int const* inputs, char const* packed, int chunk) {
  using Part = Quarter<StepBytes>;
  // Of a batch. Few enough for registers: a warp waits for the rows' numbers that it spills.
  constexpr int kSteps = StepBytes == kMmaBytes ? 3 - Columns / 32 : 1;
  int tap[kSteps];
  alignas(int4) int rows[kSteps][kOwnRows]{};
  auto const read_rows = [&](int step) {
    tap[step] = lowest(taps);  // kAbsent past the last
    if (taps) {
      reinterpret_cast<int4&>(rows[step]) =
          __ldcs(reinterpret_cast<int4 const*>(inputs + unsigned(tap[step] * kSlabRows)));
    }
    taps &= taps - 1;
  };
  CUTE_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    read_rows(step);
  }
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();  // for the packing
#endif
  int const lane = threadIdx.x % 32, byte = chunk * StepBytes + lane % 4 * sizeof(Part);
  char const* const features = kept(problem.features + byte);
  auto* const weights = kept(reinterpret_cast<Part const*>(packed) + chunk * Columns * 4 + lane);
  while (tap[0] != kAbsent) {
    Part a[kSteps][kOwnRows], b[kSteps][Columns / 8];
    CUTE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      // With `is_tap` in the second test too, nvcc 13.0 puts loads after the first multiplication.
      bool const is_tap = step == 0 || tap[step] != kAbsent;
      bool const has_bytes = byte < problem.row_bytes && tap[step] != kAbsent;
      CUTE_UNROLL
      for (int own = 0; own < kOwnRows; ++own) {
        int const row = rows[step][own];
        char const* const from = features + uint64_t(unsigned(row)) * unsigned(problem.row_bytes);
        a[step][own] =
            !has_bytes || row == kAbsent ? Part{} : __ldg(reinterpret_cast<Part const*>(from));
      }
      Part const* const of_tap = weights + unsigned(tap[step] * problem.chunks * Columns * 4);
      CUTE_UNROLL
      for (int part = 0; part < Columns / 8; ++part) {
        b[step][part] = is_tap ? __ldca(of_tap + part * 32) : Part{};
      }
      read_rows(step);
    }
    CUTE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      add_step<Element, Columns, StepBytes>(sums, a[step], b[step]);
    }
  }
}

// The most that leave registers for a batch. With too few, ptxas puts some of its loads after the
// first multiplication, and a warp waits twice.
constexpr int blocks_an_sm(int columns, int step_bytes) {
  return step_bytes == kMmaBytes || columns == 32 ? 8 : columns == 16 ? 16 : 6;
}

template <class Tag, class Element, int Columns, int StepBytes>
__global__ __launch_bounds__(kThreads, blocks_an_sm(Columns, StepBytes)) void convolve(
    __grid_constant__ Convolution const problem, __grid_constant__ Tiles const tiles) {
  int const lane = threadIdx.x % 32, column_tile = blockIdx.x % problem.column_tiles;
  // The later slabs of a window have more taps, so they go first.
  int const slab = (gridDim.x - 1 - blockIdx.x) / problem.column_tiles;
  int const first_row = threadIdx.x / kOwnRows * kOwnRows;
  int const* const own_outputs = tiles.outputs + slab * kSlabRows + first_row;
  prefetch(own_outputs);

  float sums[2][Columns / 2]{};
  for (int word = 0; word < problem.tap_words(); ++word) {
    unsigned const taps = __ldg(tiles.live + slab * problem.tap_words() + word);
    int const* const inputs =
        kept(tiles.inputs + (int64_t(slab) * problem.taps() + 32 * word) * kSlabRows + first_row);
    if (taps >> lane & 1) {
      prefetch(inputs + lane * kSlabRows);
    }
    for (int chunk = 0; chunk < problem.chunks; ++chunk) {
      add_taps<Element, Columns, StepBytes>(sums, problem, taps, inputs,
                                            problem.packed_tap(column_tile, 32 * word), chunk);
    }
  }
  int4 const outputs = __ldg(reinterpret_cast<int4 const*>(own_outputs));
  scatter<Element, Columns>(problem, sums[0], {outputs.x, outputs.y}, column_tile);
  scatter<Element, Columns>(problem, sums[1], {outputs.z, outputs.w}, column_tile);
}

}  // namespace pytest_cutlass::voxel::mma
