// A persistent, warp-specialised sm90 GEMM that pads and transforms y in registers.
//
// It computes the transposed product, so that y is wgmma's register operand. A tile of d is 64
// or 256 rows by 128 columns, and K goes by in a ring of stages, each with 128 bytes of a row of x.
// One warpgroup loads. Two multiply 64 columns each, and store them. While one instruction runs,
// they make the operand of the next, and fetch that of the one after.
#pragma once

#include "ops/fused/load.cuh"
#include "ops/fused/operand.cuh"
#include "ops/fused/store.cuh"

#include "cute/tensor.hpp"
#include "cutlass/arch/reg_reconfig.h"

namespace pytest_cutlass::fused {

constexpr int kThreads = (kMultipliers + 1) * kWarpgroup;
constexpr int kMultiplierRegisters = 224, kLoaderRegisters = 56;

// ptxas serialises wgmma (C7513) at small changes of the branches in here.
template <class Element, class Operand>
__device__ void multiply(Params const& params, Shared<Element>& shared, int group) {
  using namespace cute;
  constexpr int kDepth = kTileK<Element>, kSteps = kDepth / Operand::kStepK;
  using Extents = Shape<Int<kOwnColumns>, Int<kTileM>, Int<kDepth>>;
  Call const& call = params.call;
  auto mma = make_tiled_mma(GMMA::rs_op_selector<Element, Element, float, Extents>());
  auto const x = mma.get_slice(0).partition_fragment_B(
      make_tensor(make_smem_ptr<Element>(shared.x),
                  tile_to_shape(GMMA::Layout_K_SW128_Atom<Element>{},
                                append(take<1, 3>(Extents{}), Int<kStages>{}))));
  auto words = make_tensor<uint32_t>(Shape<_4, _1, Int<kSteps>>{});
  auto const y = recast<Element>(words);
  auto sums = partition_fragment_C(mma, take<0, 2>(Extents{}));
  Operand operand(params);
  Words fetched;
  Store<Element> store{params, shared.d[group], group};
  Cursor<kStages> from{shared.ring};

  // Each warp tells each block of the cluster, since both write to a stage.
  auto const release_previous = [&](bool exists) {
    unsigned const lane = threadIdx.x % 32;
    Barriers& previous = shared.ring[(from.stage ? from.stage : kStages) - 1];
    __syncwarp();
    previous.empty.arrive(lane, exists & (lane < kCluster));
  };
  auto const fetch_first = [&](Cursor<kStages> const& cursor) {
    cursor.await_full();
    return operand.fetch(shared.y[cursor.stage][0]);
  };
  auto const stage = [&](int k, auto is_at_edge) {
    CUTE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      int const row = step * Operand::kStepK;
      CUTE_UNROLL
      for (int i = 0; i < 4; ++i) {
        words(i, 0, step) = operand.template word<is_at_edge>(fetched, k + row, i);
        warpgroup_fence_operand(words(i, 0, step));
      }
      if (step + 1 < kSteps) {
        fetched = operand.fetch(shared.y[from.stage][row + Operand::kStepK]);
      } else {
        auto next = from;
        if (k + kDepth < call.k) {
          next.advance();
        }
        fetched = fetch_first(next);
      }
      warpgroup_arrive();
      gemm(mma, y(_, _, step), x(_, _, step, from.stage), sums);
      mma.accumulate_ = GMMA::ScaleOut::One;
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      if (step == 0) {
        release_previous(k > 0);
      }
    }
  };
  for_each_tile(call, [&](int m, int n) {
    operand.start_tile(n);
    fetched = fetch_first(from);
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    warpgroup_fence_operand(sums);
    for (int k = 0; k < call.k; k += kDepth, from.advance()) {
      bool const is_inside = call.window.has_row(k) && call.window.has_row(k + kDepth - 1);
      is_inside ? stage(k, false_type{}) : stage(k, true_type{});
    }
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    release_previous(true);
    store(sums, m, n + group * kOwnColumns);
  });
  tma_store_wait<0>();
}

// `IsAligned`: y's rows are aligned and have no padding at their sides, and `params` has its map.
template <class Tag, class Transform, bool IsAligned>
__global__ __launch_bounds__(kThreads, 1) __cluster_dims__(kCluster, 1, 1)
void product(__grid_constant__ Params const params) {
  using Element = typename Tag::Element;
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<Element>*>(memory);
  if (threadIdx.x < kStages) {
    shared.ring[threadIdx.x].full.init(kLoaders<IsAligned>);
    shared.ring[threadIdx.x].empty.init(kCluster * kMultipliers * kWarps);
    cutlass::arch::fence_barrier_init();
  }
  cute::cluster_sync();
  if (int const warp = __shfl_sync(~0u, threadIdx.x / 32, 0); warp < kMultipliers * kWarps) {
    cutlass::arch::warpgroup_reg_alloc<kMultiplierRegisters>();
    multiply<Element, Operand<Element, Transform, IsAligned>>(params, shared, warp / kWarps);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<kLoaderRegisters>();
    if (warp % kWarps < kLoaders<IsAligned> && cute::elect_one_sync()) {
      load<Element, IsAligned>(params, shared, warp % kWarps);
    }
    __syncwarp();
  }
  cute::cluster_sync();  // the other block may yet arrive at this one's barriers
}

}  // namespace pytest_cutlass::fused
