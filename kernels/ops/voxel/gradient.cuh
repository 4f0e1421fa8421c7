// The gradient of the weights, over the bands of bands.cuh, for sm80 and later.
//
// Eight warps gather four rows of each stage with cp.async, a piece for each lane, into a ring.
// Eight more multiply its live fragments. The sum runs along the rows, so both operands are read
// transposed. wgmma can do that only for 16 bits, and otherwise mma.sync multiplies.
#pragma once

#include "ops/ring.cuh"
#include "ops/voxel/bands.cuh"
#include "ops/voxel/steps.cuh"

#include "cute/tensor.hpp"
#include "cutlass/arch/reg_reconfig.h"

namespace pytest_cutlass::voxel::gradient {

constexpr int kThreads = 2 * 32 * kWarps;
constexpr int kMultiplierRegisters = 176, kGathererRegisters = 80;  // where they can differ

template <class Tag, class Element, int Columns>
struct Block {
  static constexpr int kUpstreamBytes = Columns * sizeof(Element);
  static constexpr bool kMovesRegisters = Tag::kHasWgmma && Columns >= 64;
  static constexpr bool kUsesWgmma = kMovesRegisters && sizeof(Element) == 2;

  // In fragments of 16 channels. A warp's are far apart, so that a dead tap spares each warp alike.
  static constexpr int kFragmentPieces = 16 * sizeof(Element) / kPiece;
  static constexpr int kWarpsAcross = kUsesWgmma || Columns == 16 ? 1 : 2;
  static constexpr int kWarpsDown = kWarps / kWarpsAcross;
  static constexpr int kDown = 32 / kFragmentPieces / kWarpsDown;
  static constexpr int kAcross = Columns / 16 / kWarpsAcross;
  using Sums = float[kDown][8 * kAcross];

  struct Stage {
    Step<kRows> features[kBandBytes / kStepBytes];
    Step<kRows> upstream[cutlass::ceil_div(kUpstreamBytes, kStepBytes)];
  };

  static constexpr int kBlocksAnSm = Columns == 16 ? 2 : 1;
  static constexpr int kStages = (Tag::kSharedBytes / kBlocksAnSm - 2048) / sizeof(Stage);

  Stage stages[kStages];
  Barriers ring[kStages];
  unsigned live[kStages];  // a bit for each piece of the band; 0 after the last slab

  // Whether any of the pieces is live that one instruction multiplies with this one.
  __device__ static bool is_multiplied(unsigned live, int piece) {
    constexpr int kTogether = kUsesWgmma ? kStepBytes / kPiece : kFragmentPieces;
    return live >> piece / kTogether * kTogether & (1 << kTogether) - 1;
  }

  __device__ static char* at(Step<kRows>* steps, int row, int byte) {
    return &steps[byte / kStepBytes].rows[row][swizzled(row, byte % kStepBytes)];
  }

  // The rows' numbers are read a slab ahead of their copies.
  __device__ void gather(Problem const& problem, Tiles const& tiles) {
    int const lane = threadIdx.x % 32, first_row = threadIdx.x / 32 % kWarps * kOwnRows;
    int const upstream_byte = problem.column_tile() * kUpstreamBytes + lane * kPiece;
    char const* const features = problem.features + problem.own_byte() % problem.row_bytes;
    auto const copy = [&](auto* to, char const* from, int const* rows, unsigned pitch, bool has) {
      CUTE_UNROLL
      for (int own = 0; own < kOwnRows; ++own) {
        copy_piece(at(to, first_row + own, lane * kPiece),
                   from + uint64_t(unsigned(rows[own])) * pitch, has && rows[own] != kAbsent);
      }
    };
    Walk walk(problem, tiles);
    Walk::Rows rows[2]{walk.rows(0), walk.rows(1)};
    Cursor<kStages> to{ring};
    for (unsigned pieces = ~0u; pieces;) {
      pieces = walk.live;
      walk.advance();
      CUTE_UNROLL
      for (int half = 0; half < 2; ++half, to.advance()) {
        to.await_empty();
        if (is_multiplied(pieces, lane)) {
          copy(stages[to.stage].features, features, rows[half].inputs, problem.row_bytes, true);
        }
        if (pieces && lane * kPiece < kUpstreamBytes) {
          copy(stages[to.stage].upstream, problem.output + upstream_byte, rows[half].outputs,
               problem.upstream_bytes, upstream_byte < problem.upstream_bytes);
        }
        to.full().arrive_after_copies();
        if (threadIdx.x == kThreads - 1) {
          live[to.stage] = pieces;
          to.full().arrive();
        }
        rows[half] = walk.rows(half);
      }
    }
    asm volatile("cp.async.wait_all;");
  }

  // The rows from `first` that one mma.sync sums. Their order is free, so floats avoid conflicts.
  __device__ static void load(Fragment& to, Step<kRows>* steps, int first, int fragment,
                              Side side) {
    int const lane = threadIdx.x % 32;
    if constexpr (sizeof(Element) == 2) {
      int2 const place = place_of(lane / 8, side);
      char* const from =
          at(steps, first + 8 * place.y + lane % 8, (2 * fragment + place.x) * kPiece);
      cute::SM75_U16x8_LDSM_T::copy(*reinterpret_cast<cute::uint128_t*>(from), to[0], to[1], to[2],
                                    to[3]);
    } else {
      CUTE_UNROLL
      for (int matrix = 0; matrix < 4; ++matrix) {
        int2 const place = place_of(matrix, side);
        int const channel = 16 * fragment + 8 * place.x + lane / 4;
        to[matrix] =
            *reinterpret_cast<uint32_t*>(at(steps, first + lane % 4 * 2 + place.y, 4 * channel));
      }
    }
  }

  __device__ static void add_by_warp(Sums& sums, Stage& stage, unsigned pieces, int2 first) {
    CUTE_UNROLL
    for (int row = 0; row < kRows; row += kMmaBytes / sizeof(Element)) {
      Fragment a[kDown], b[kAcross];
      auto const each_live = [&](auto action) {
        CUTE_UNROLL
        for (int down = 0; down < kDown; ++down) {
          if (is_multiplied(pieces, (first.x + down * kWarpsDown) * kFragmentPieces)) {
            action(down);
          }
        }
      };
      each_live([&](int down) {
        load(a[down], stage.features, row, first.x + down * kWarpsDown, Side::kLeft);
      });
      CUTE_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        load(b[across], stage.upstream, row, first.y + across, Side::kRight);
      }
      each_live([&](int down) {
        CUTE_UNROLL
        for (int across = 0; across < kAcross; ++across) {
          Mma<Element>::add(sums[down] + 8 * across, a[down], b[across]);
        }
      });
    }
  }

  __device__ static void add_by_warpgroup(Sums& sums, Stage& stage, unsigned pieces, int2 first) {
    using namespace cute;
    using Extents = Shape<_64, Int<Columns>, Int<kRows>>;
    auto const mma = make_tiled_mma(
        GMMA::ss_op_selector<Element, Element, float, Extents, GMMA::Major::MN, GMMA::Major::MN>());
    auto const view = [](auto* steps, auto channels) {
      return make_tensor(make_smem_ptr<Element>(steps->rows),
                         tile_to_shape(GMMA::Layout_MN_SW128_Atom<Element>{},
                                       make_shape(channels, Int<kRows>{}), cute::Step<_2, _1>{}));
    };
    auto const b = mma.get_slice(0).partition_fragment_B(view(stage.upstream, Int<Columns>{}));
    cutlass::arch::fence_view_async_shared();  // cp.async wrote through the generic proxy
    CUTE_UNROLL
    for (int down = 0; down < kDown; ++down) {
      int const piece = (first.x + down * kWarpsDown) * kFragmentPieces;
      if (is_multiplied(pieces, piece)) {
        auto* const step = stage.features + piece * kPiece / kStepBytes;
        auto own =
            make_tensor(make_rmem_ptr(sums[down]), partition_shape_C(mma, take<0, 2>(Extents{})));
        warpgroup_fence_operand(own);
        warpgroup_arrive();
        gemm(mma, mma.get_slice(0).partition_fragment_A(view(step, _64{})), b, own);
        warpgroup_commit_batch();
        warpgroup_wait<0>();  // the other warpgroup keeps the tensor cores busy
        warpgroup_fence_operand(own);
      }
    }
  }

  __device__ void multiply(Problem const& problem, int warp) {
    int2 const first{warp % kWarpsDown, warp / kWarpsDown * kAcross};
    Sums sums{};
    for (Cursor<kStages> from{ring};; from.release()) {
      from.await_full();
      unsigned const pieces = __shfl_sync(~0u, live[from.stage], 0);
      if (!pieces) {
        break;
      } else if constexpr (kUsesWgmma) {
        add_by_warpgroup(sums, stages[from.stage], pieces, first);
      } else {
        add_by_warp(sums, stages[from.stage], pieces, first);
      }
    }
    int64_t const row = int64_t(problem.split()) * problem.height +
                        problem.band() * (kBandBytes / sizeof(Element)) + 16 * first.x +
                        threadIdx.x % 32 / 4;
    float* const to = problem.partials + row * problem.width + problem.column_tile() * Columns +
                      16 * first.y + threadIdx.x % 4 * 2;
    CUTE_UNROLL
    for (int down = 0; down < kDown; ++down) {
      CUTE_UNROLL
      for (int pair = 0; pair < 4 * kAcross; ++pair) {
        int const offset = (16 * down * kWarpsDown + pair % 2 * 8) * problem.width + pair / 2 * 8;
        *reinterpret_cast<float2*>(to + offset) = {sums[down][2 * pair], sums[down][2 * pair + 1]};
      }
    }
  }
};

template <class Tag, class Element, int Columns, class Own = Block<Tag, Element, Columns>>
__global__ __launch_bounds__(kThreads, Own::kBlocksAnSm) void sum_slabs(
    __grid_constant__ Problem const problem, __grid_constant__ Tiles const tiles) {
  extern __shared__ __align__(1024) char memory[];
  auto& block = *reinterpret_cast<Own*>(memory);
  if (threadIdx.x < Own::kStages) {
    block.ring[threadIdx.x].full.init(32 * kWarps + 1);
    block.ring[threadIdx.x].empty.init(kWarps);
  }
  __syncthreads();
  if (int const warp = __shfl_sync(~0u, threadIdx.x / 32, 0); warp < kWarps) {
    if constexpr (Own::kMovesRegisters) {
      cutlass::arch::warpgroup_reg_alloc<kMultiplierRegisters>();
    }
    block.multiply(problem, warp);
  } else {
    if constexpr (Own::kMovesRegisters) {
      cutlass::arch::warpgroup_reg_dealloc<kGathererRegisters>();
    }
    block.gather(problem, tiles);
  }
}

}  // namespace pytest_cutlass::voxel::gradient
