// pred_gather_igemm: an implicit GEMM with one output leaf a thread block, for sm80 and later.
//
// The block takes its leaf's voxels 128 at a time. Each thread looks up one voxel's input for each
// tap, and each warp gathers its threads' rows with predicated cp.async. Four warps multiply 32
// rows each with mma.sync, behind a pipeline of three stages. No tap is skipped.
#pragma once

#include "ops/voxel/steps.cuh"

namespace pytest_cutlass::voxel::leaf {

constexpr int kRows = 128;
constexpr int kThreads = kRows;
constexpr int kStages = 3;
constexpr int kParts = 2;  // a warp's fragments of 16 rows

template <int Columns>
struct Shared {
  Step<kRows> features[kStages];
  Step<Columns> weights[kStages];
};

template <int Rows>
__device__ void load(Fragment& to, Step<Rows> const& step, int first_row, int first_byte,
                     Side side) {
  int2 const place = place_of(threadIdx.x % 32 / 8, side);
  int const row = 8 * place.x + threadIdx.x % 8, byte = first_byte + place.y * kPiece;
  auto const* const from = &step.rows[first_row + row][swizzled(row, byte)];
  cute::SM75_U32x4_LDSM_N::copy(*reinterpret_cast<cute::uint128_t const*>(from), to[0], to[1],
                                to[2], to[3]);
}

template <class Element, int Columns>
__device__ void multiply(Step<kRows> const& features, Step<Columns> const& weights,
                         float (&sums)[kParts][Columns / 2]) {
  CUTE_UNROLL
  for (int byte = 0; byte < kStepBytes; byte += kMmaBytes) {
    Fragment a[kParts], b;
    CUTE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      load(a[part], features, threadIdx.x / 32 * 32 + 16 * part, byte, Side::kLeft);
    }
    CUTE_UNROLL
    for (int column = 0; column < Columns; column += 16) {
      load(b, weights, column, byte, Side::kRight);
      CUTE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        Mma<Element>::add(sums[part] + column / 2, a[part], b);
      }
    }
  }
}

template <class Tag, class Element, int Columns>
__global__ __launch_bounds__(kThreads) void convolve(__grid_constant__ Convolution const problem) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<Columns>*>(memory);
  int const thread = threadIdx.x, first_row = thread / 32 * 32, column_tile = blockIdx.y;

  Grid const& target = problem.target;
  int const begin = blockIdx.x ? target.words[blockIdx.x * kLeafWords - 1].end : 0;
  int const end = target.words[(blockIdx.x + 1) * kLeafWords - 1].end;
  auto const row_at = [&](int position) {
    return position < end ? target.rows[position] : kAbsent;
  };
  int const steps = problem.taps() * problem.chunks;

  for (int first = begin; first < end; first += kRows) {
    int const output = row_at(first + first_row + Gather::place());
    Taps taps(problem.kernel_size, problem.is_transposed);
    Neighbours const neighbours(problem, max(output, 0), taps);
    char const* weights = problem.packed_tap(column_tile, 0) + thread * kPiece;
    Gather gather(problem, kAbsent);
    int chunk = 0;
    auto const fetch = [&](int step) {
      if (step < steps) {
        if (chunk == 0) {
          gather = Gather(problem, output == kAbsent ? kAbsent : neighbours.row(taps.offset));
          taps.advance();
        }
        gather.copy_next(shared.features[step % kStages].rows[first_row]);
        auto* const to = reinterpret_cast<uint4*>(&shared.weights[step % kStages]) + thread;
        CUTE_UNROLL
        for (int piece = 0; piece < Columns * kStepBytes / kPiece; piece += kThreads) {
          copy_piece(to + piece, weights + piece * kPiece, true);
        }
        weights += Columns * kStepBytes;
        chunk = chunk + 1 == problem.chunks ? 0 : chunk + 1;
      }
      cute::cp_async_fence();
    };

    float sums[kParts][Columns / 2]{};
    for (int step = 0; step < kStages - 1; ++step) {
      fetch(step);
    }
    for (int step = 0; step < steps; ++step) {
      cute::cp_async_wait<kStages - 2>();
      __syncthreads();  // this step has arrived, and the stage of the last one is free
      fetch(step + kStages - 1);
      multiply<Element>(shared.features[step % kStages], shared.weights[step % kStages], sums);
    }
    CUTE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      int const position = first + first_row + 16 * part + thread % 32 / 4;
      int2 const rows{row_at(position), row_at(position + 8)};
      scatter<Element, Columns>(problem, sums[part], rows, column_tile);
    }
    __syncthreads();
  }
}

}  // namespace pytest_cutlass::voxel::leaf
