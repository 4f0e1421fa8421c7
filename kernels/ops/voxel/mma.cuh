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

template <int Steps>
struct Batch {
  int rows[Steps][kOwnRows];
  int bytes[Steps];  // of this lane, within a row
  int steps[Steps];  // among those of a word of taps, or kAbsent
};

template <class Tag, class Element, int Columns, int StepBytes>
__global__ __launch_bounds__(kThreads, Columns == 16 ? 12 : 8) void convolve(
    __grid_constant__ Convolution const problem, __grid_constant__ Tiles const tiles) {
  using Quarter = std::conditional_t<StepBytes == kMmaBytes, uint2, uint4>;
  constexpr int kSteps = Columns * StepBytes > 1024 ? 1 : 2;
  int const lane = threadIdx.x % 32, column_tile = blockIdx.x % problem.column_tiles;
  // The later slabs of a window have more taps, so they go first.
  int const slab = (gridDim.x - 1 - blockIdx.x) / problem.column_tiles;
  int const first_row = threadIdx.x / kOwnRows * kOwnRows;
  auto const outputs =
      __ldg(reinterpret_cast<int4 const*>(tiles.outputs + slab * kSlabRows + first_row));

  float sums[2][Columns / 2]{};
  for (int word = 0; word < problem.tap_words(); ++word) {
    unsigned taps = __ldg(tiles.live + slab * problem.tap_words() + word);
    int const* const inputs =
        tiles.inputs + (int64_t(slab) * problem.taps() + 32 * word) * kSlabRows + first_row;
    if (taps >> lane & 1) {
      prefetch(inputs + lane * kSlabRows);
    }
    int chunk = 0;
    auto const read_rows = [&] {
      Batch<kSteps> batch;
      CUTE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        batch.steps[step] = taps ? lowest(taps) * problem.chunks + chunk : kAbsent;
        batch.bytes[step] = chunk * StepBytes + lane % 4 * sizeof(Quarter);
        reinterpret_cast<int4&>(batch.rows[step]) =
            taps && batch.bytes[step] < problem.row_bytes
                ? __ldcs(reinterpret_cast<int4 const*>(inputs + lowest(taps) * kSlabRows))
                : int4{kAbsent, kAbsent, kAbsent, kAbsent};
        if (StepBytes == kMmaBytes || ++chunk == problem.chunks) {
          chunk = 0, taps &= taps - 1;
        }
      }
      return batch;
    };
    Batch<kSteps> batch = read_rows();
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();  // for the packing
#endif
    auto const* const weights =
        reinterpret_cast<Quarter const*>(problem.packed_tap(column_tile, 32 * word)) + lane;
    while (batch.steps[0] != kAbsent) {
      Quarter a[kSteps][kOwnRows], b[kSteps][Columns / 8];
      CUTE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        CUTE_UNROLL
        for (int own = 0; own < kOwnRows; ++own) {
          int const row = batch.rows[step][own];
          char const* const from = problem.features + batch.bytes[step] +
                                   uint64_t(unsigned(row)) * unsigned(problem.row_bytes);
          a[step][own] = row == kAbsent ? Quarter{} : __ldg(reinterpret_cast<Quarter const*>(from));
        }
        CUTE_UNROLL
        for (int part = 0; part < Columns / 8; ++part) {
          int const index = batch.steps[step];
          b[step][part] =
              index == kAbsent ? Quarter{} : __ldca(weights + index * Columns * 4 + part * 32);
        }
      }
      batch = read_rows();
      CUTE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        auto const* const rows = reinterpret_cast<uint2(*)[StepBytes / kMmaBytes]>(a[step]);
        auto const* const columns = reinterpret_cast<uint2(*)[StepBytes / kMmaBytes]>(b[step]);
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
    }
  }
  scatter<Element, Columns>(problem, sums[0], {outputs.x, outputs.y}, column_tile);
  scatter<Element, Columns>(problem, sums[1], {outputs.z, outputs.w}, column_tile);
}

}  // namespace pytest_cutlass::voxel::mma
