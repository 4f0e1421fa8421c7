// pred_gather_igemm: an implicit GEMM with one output leaf a thread block, for sm80 and later.
//
// The block takes its leaf's voxels 128 at a time. Each thread looks up one voxel's input for each
// tap, and each warp gathers its threads' rows with predicated cp.async. Four warps multiply 32
// rows each with TF32 mma.sync, behind a pipeline of three stages. No tap is skipped.
#pragma once

#include "ops/voxel/operands.cuh"

namespace pytest_cutlass::voxel::leaf {

constexpr int kRows = 128;
constexpr int kThreads = kRows;
constexpr int kStages = 3;

template <int Columns>
struct Shared {
  Step<kRows> features[kStages];
  Step<Columns> weights[kStages];
};

template <class Tag, int Columns>
__global__ __launch_bounds__(kThreads) void convolve(__grid_constant__ Convolution const problem) {
  using namespace cute;
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<Columns>*>(memory);
  int const thread = threadIdx.x, warp = thread / 32, column_tile = blockIdx.y;

  auto const mma = make_tiled_mma(SM80_16x8x8_F32TF32TF32F32_TN{}, Layout<Shape<_4, _1, _1>>{},
                                  Tile<_64, _16, _8>{});
  auto const load_a = make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, Tf32>{}, mma);
  auto const load_b = make_tiled_copy_B(Copy_Atom<SM75_U32x4_LDSM_N, Tf32>{}, mma);
  auto const multiply = [&](int stage, auto& sums) {
    auto a = make_tensor(make_smem_ptr(shared.features[stage].data), StepLayout<kRows>{});
    auto b = make_tensor(make_smem_ptr(shared.weights[stage].data), StepLayout<Columns>{});
    auto own_a = mma.get_slice(thread).partition_fragment_A(a);
    auto own_b = mma.get_slice(thread).partition_fragment_B(b);
    auto const from_a = load_a.get_slice(thread);
    auto const from_b = load_b.get_slice(thread);
    CUTE_UNROLL
    for (int k = 0; k < size<2>(own_a); ++k) {
      copy(load_a, from_a.partition_S(a)(_, _, k), from_a.retile_D(own_a)(_, _, k));
      copy(load_b, from_b.partition_S(b)(_, _, k), from_b.retile_D(own_b)(_, _, k));
      gemm(mma, own_a(_, _, k), own_b(_, _, k), sums);
    }
  };

  Grid const& target = problem.target;
  int const begin = blockIdx.x ? target.words[blockIdx.x * kLeafWords - 1].end : 0;
  int const end = target.words[(blockIdx.x + 1) * kLeafWords - 1].end;
  auto const row_at = [&](int position) {
    return position < end ? target.rows[position] : kAbsent;
  };
  int const chunks = problem.chunks(), steps = problem.taps() * chunks;

  for (int first = begin; first < end; first += kRows) {
    int const output = row_at(first + 32 * warp + Gather::place());
    Taps taps(problem.kernel_size);
    Neighbours const neighbours(problem.source, target.coords[max(output, 0)], problem.stride,
                                taps);
    auto const* weights = reinterpret_cast<uint4 const*>(problem.packed_tap(column_tile, 0));
    Gather gather(problem, kAbsent);
    int chunk = 0;
    auto const fetch = [&](int step) {
      if (step < steps) {
        if (chunk == 0) {
          gather = Gather(problem, output == kAbsent ? kAbsent : neighbours.row(taps.offset));
          taps.advance();
        }
        gather.copy_next(shared.features[step % kStages].data + warp * 32 * kChunk);
        auto* const to = reinterpret_cast<uint4*>(shared.weights[step % kStages].data);
        CUTE_UNROLL
        for (int vector = 0; vector < Columns * kChunk / kVector; vector += kThreads) {
          SM80_CP_ASYNC_CACHEGLOBAL<uint4>::copy(weights[vector + thread], to[vector + thread]);
        }
        weights += Columns * kChunk / kVector;
        chunk = chunk + 1 == chunks ? 0 : chunk + 1;
      }
      cp_async_fence();
    };

    auto sums = partition_fragment_C(mma, Shape<Int<kRows>, Int<Columns>>{});
    clear(sums);
    for (int step = 0; step < kStages - 1; ++step) {
      fetch(step);
    }
    for (int step = 0; step < steps; ++step) {
      cp_async_wait<kStages - 2>();
      __syncthreads();  // this step has arrived, and the stage of the last one is free
      fetch(step + kStages - 1);
      multiply(step % kStages, sums);
    }
    CUTE_UNROLL
    for (int part = 0; part < size<1>(sums); ++part) {
      int const position = first + 64 * part + 16 * warp + thread % 32 / 4;
      scatter(problem, sums(_, part, _), {row_at(position), row_at(position + 8)}, column_tile);
    }
    __syncthreads();
  }
}

}  // namespace pytest_cutlass::voxel::leaf
