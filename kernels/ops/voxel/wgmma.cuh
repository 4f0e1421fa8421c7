// wgmma_igemm: a persistent implicit GEMM over the tiles of tiles.cuh, for sm90.
//
// A tile is four slabs of 64 rows, by up to 128 output channels. For each slab, two warps gather
// its live taps with cp.async, into a ring of its own. One warp copies the weights of the taps that
// any slab has, into a ring that all four share. Two warpgroups multiply two slabs each with wgmma.
// Sums stay in registers, and are stored once.
#pragma once

#include "ops/ring.cuh"
#include "ops/voxel/steps.cuh"

#include "cute/tensor.hpp"
#include "cutlass/arch/reg_reconfig.h"

namespace pytest_cutlass::voxel::wgmma {

constexpr int kFeatureStages = 5;
constexpr int kWeightStages = 4;
constexpr int kWarpgroup = 128;
constexpr int kOwnSlabs = 2;  // of a warpgroup that multiplies
constexpr int kMultipliers = kSlabs / kOwnSlabs;
constexpr int kWarpsASlab = kSlabRows / 32;
constexpr int kGatherers = kSlabs * kWarpsASlab * 32 / kWarpgroup;
constexpr int kThreads = (kMultipliers + kGatherers + 1) * kWarpgroup;
constexpr int kMultiplierRegisters = 168, kGathererRegisters = 56, kLoaderRegisters = 32;

template <int Columns>
struct Shared {
  Step<kSlabRows> features[kSlabs][kFeatureStages];
  Step<Columns> weights[kWeightStages];
  Barriers feature_ring[kSlabs][kFeatureStages];
  Barriers weight_ring[kWeightStages];
};

// A block's tiles. Its column tile is blockIdx.y.
struct Work {
  Convolution const& problem;
  Tiles const& tiles;
  int const words = problem.tap_words();

  // Its slabs. After the last tile, the first is kAbsent.
  __device__ int4 tile(int round) const {
    int const first = round * gridDim.x;
    return first < count_tiles(problem) ? __ldg(tiles.schedule + first + blockIdx.x)
                                        : int4{kAbsent, kAbsent, kAbsent, kAbsent};
  }
  __device__ unsigned live(int slab, int word) const {
    return slab == kAbsent ? 0 : __ldg(tiles.live + slab * words + word);
  }
  __device__ unsigned live(int4 tile, int word) const {
    return live(tile.x, word) | live(tile.y, word) | live(tile.z, word) | live(tile.w, word);
  }
};

__device__ inline int slab_at(int4 tile, int place) {
  return place < 2 ? (place ? tile.y : tile.x) : (place == 2 ? tile.z : tile.w);
}

template <int Columns>
__device__ void load_weights(Work const& work, Shared<Columns>& shared) {
  Cursor<kWeightStages> to{shared.weight_ring};
  cudaGridDependencySynchronize();  // for their packing
  int4 tile;
  for (int round = 0; (tile = work.tile(round)).x != kAbsent; ++round) {
    for (int word = 0; word < work.words; ++word) {
      for (unsigned taps = work.live(tile, word); taps; taps &= taps - 1) {
        char const* const from = work.problem.packed_tap(blockIdx.y, 32 * word + lowest(taps));
        for (int chunk = 0; chunk < work.problem.chunks; ++chunk, to.advance()) {
          uint64_t* const full = to.await_empty();
          auto& step = shared.weights[to.stage];
          if (cute::elect_one_sync()) {
            cutlass::arch::ClusterTransactionBarrier::arrive_and_expect_tx(full, sizeof step);
            cute::SM90_BULK_COPY_G2S::copy(from + chunk * sizeof step, full, &step, sizeof step);
          }
        }
      }
    }
  }
}

// A turn is one word of a tile's taps. So that little waits for DRAM, the rows' numbers are brought
// to L2 a turn ahead, and are read a tap ahead.
template <int Columns>
__device__ void load_features(Work const& work, Shared<Columns>& shared, int warp) {
  int const place = warp / kWarpsASlab, first_row = warp % kWarpsASlab * 32,
            lane = threadIdx.x % 32;
  struct Turn {
    unsigned taps;
    int const* inputs;  // null after the last turn
  };
  auto const prepare = [&](int turn) -> Turn {
    int const slab = slab_at(work.tile(turn / work.words), place), word = turn % work.words;
    if (slab == kAbsent) {
      return {0, nullptr};
    }
    int64_t const first_tap = int64_t(slab) * work.problem.taps() + 32 * word;
    int const* const inputs = work.tiles.inputs + first_tap * kSlabRows + first_row;
    unsigned const taps = work.live(slab, word);
    if (taps >> lane & 1) {
      prefetch(inputs + lane * kSlabRows);
    }
    return {taps, inputs};
  };

  Cursor<kFeatureStages> to{shared.feature_ring[place]};
  Turn next = prepare(0);
  for (int turn = 1; next.inputs; ++turn) {
    Turn now = next;
    auto const read_row = [&] {
      return now.taps ? __ldcs(now.inputs + lowest(now.taps) * kSlabRows + Gather::place()) : 0;
    };
    int row = read_row();
    next = prepare(turn);
    while (now.taps) {
      Gather gather(work.problem, row);
      now.taps &= now.taps - 1;
      row = read_row();
      for (int chunk = 0; chunk < work.problem.chunks; ++chunk, to.advance()) {
        to.await_empty();
        gather.copy_next(shared.features[place][to.stage].rows[first_row]);
        to.full().arrive_after_copies();
      }
    }
  }
  cute::cp_async_wait<0>();
}

template <class Element, int Columns>
__device__ void multiply(Work const& work, Shared<Columns>& shared, int first_place) {
  using namespace cute;
  using Factor = typename Mma<Element>::Factor;
  constexpr int kChunk = kStepBytes / sizeof(Factor);
  using Extents = Shape<Int<kSlabRows>, Int<Columns>, Int<kChunk>>;
  auto const mma = make_tiled_mma(GMMA::ss_op_selector<Factor, Factor, float, Extents>());
  auto const view = [](auto* steps, auto rows, auto... counts) {
    return make_tensor(make_smem_ptr<Factor>(steps->rows),
                       tile_to_shape(GMMA::Layout_K_SW128_Atom<Factor>{},
                                     make_shape(rows, Int<kChunk>{}, counts...)));
  };
  auto const a = mma.get_slice(0).partition_fragment_A(view(
      shared.features[first_place], Int<kSlabRows>{}, Int<kFeatureStages>{}, Int<kOwnSlabs>{}));
  auto const b = mma.get_slice(0).partition_fragment_B(
      view(shared.weights, Int<Columns>{}, Int<kWeightStages>{}));

  Cursor<kFeatureStages> features[kOwnSlabs]{{shared.feature_ring[first_place]},
                                             {shared.feature_ring[first_place + 1]}};
  Cursor<kWeightStages> weights{shared.weight_ring};
  int const own_row = threadIdx.x % kWarpgroup / 32 * 16 + threadIdx.x % 32 / 4;
  int4 tile;
  for (int round = 0; (tile = work.tile(round)).x != kAbsent; ++round) {
    decltype(partition_fragment_C(mma, take<0, 2>(Extents{}))) sums[kOwnSlabs];
    int2 rows[kOwnSlabs];
    CUTE_UNROLL
    for (int slab = 0; slab < kOwnSlabs; ++slab) {
      int const index = slab_at(tile, first_place + slab);
      int const* const outputs = work.tiles.outputs + index * kSlabRows + own_row;
      rows[slab] =
          index == kAbsent ? int2{kAbsent, kAbsent} : int2{__ldg(outputs), __ldg(outputs + 8)};
      clear(sums[slab]);
    }
    // One tap, for the slabs that it names at compile time: a branch would cut the batch in two.
    auto const tap = [&](auto slabs) {
      for (int chunk = 0; chunk < work.problem.chunks; ++chunk) {
        weights.await_full();
        if constexpr (tuple_size_v<decltype(slabs)> > 0) {
          cute::for_each(slabs, [&](auto slab) { features[slab].await_full(); });
          cutlass::arch::fence_view_async_shared();  // cp.async wrote through the generic proxy
          cute::for_each(slabs, [&](auto slab) { warpgroup_fence_operand(sums[slab]); });
          warpgroup_arrive();
          cute::for_each(slabs, [&](auto slab) {
            gemm(mma, a(_, _, _, features[slab].stage, slab), b(_, _, _, weights.stage),
                 sums[slab]);
          });
          warpgroup_commit_batch();
          warpgroup_wait<0>();  // the other warpgroup keeps the tensor cores busy
          cute::for_each(slabs, [&](auto slab) {
            warpgroup_fence_operand(sums[slab]);
            features[slab].release();
          });
        }
        weights.release();
      }
    };
    for (int word = 0; word < work.words; ++word) {
      unsigned const own[kOwnSlabs]{work.live(slab_at(tile, first_place), word),
                                    work.live(slab_at(tile, first_place + 1), word)};
      for (unsigned taps = work.live(tile, word); taps; taps &= taps - 1) {
        if (bool const first = own[0] & taps & -taps; own[1] & taps & -taps) {
          first ? tap(make_tuple(_0{}, _1{})) : tap(make_tuple(_1{}));
        } else {
          first ? tap(make_tuple(_0{})) : tap(make_tuple());
        }
      }
    }
    CUTE_UNROLL
    for (int slab = 0; slab < kOwnSlabs; ++slab) {
      scatter<Element, Columns>(work.problem, sums[slab].data(), rows[slab], blockIdx.y);
    }
  }
}

template <class Tag, class Element, int Columns>
__global__ __launch_bounds__(kThreads, 1) void convolve(__grid_constant__ Convolution const problem,
                                                        __grid_constant__ Tiles const tiles) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<Columns>*>(memory);
  constexpr int kWarps = kWarpgroup / 32;
  if (int const thread = threadIdx.x; thread < kSlabs * kFeatureStages) {
    Barriers& barriers = shared.feature_ring[thread / kFeatureStages][thread % kFeatureStages];
    barriers.full.init(kWarpsASlab * 32);
    barriers.empty.init(kWarps);
    if (thread < kWeightStages) {
      shared.weight_ring[thread].full.init(1);
      shared.weight_ring[thread].empty.init(kMultipliers * kWarps);
    }
    cutlass::arch::fence_view_async_shared();
  }
  __syncthreads();

  Work const work{problem, tiles};
  int const warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warpgroup = warp / kWarps;
  if (warpgroup < kMultipliers) {
    cutlass::arch::warpgroup_reg_alloc<kMultiplierRegisters>();
    multiply<Element>(work, shared, warpgroup * kOwnSlabs);
  } else if (warpgroup < kMultipliers + kGatherers) {
    cutlass::arch::warpgroup_reg_dealloc<kGathererRegisters>();
    load_features(work, shared, warp - kMultipliers * kWarps);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<kLoaderRegisters>();
    if (warp % kWarps == 0) {
      load_weights(work, shared);
    }
  }
}

}  // namespace pytest_cutlass::voxel::wgmma
