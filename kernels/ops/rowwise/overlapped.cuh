// CUTLASS's promoting fp8 mainloop with its multiplying half replaced. The bits are the same.
//
// CUTLASS's own waits for each K tile's sum and adds it into fp32 before it starts the next. This
// one has two partial sums, so that the tensor cores make one while the other is added.
#pragma once

#include "launchers/gemm/gemm_3x.cuh"

namespace pytest_cutlass {

template <class Mainloop>
struct Overlapped : Mainloop {
  static constexpr int kPairs = 4;  // of K tiles, in a turn of the loop

  template <class Pipeline, class State, class Sums, class Shared, class Params>
  CUTLASS_DEVICE void mma(Pipeline pipeline, State next, Sums& total, int tiles, int thread,
                          Shared& shared, Params const&) {
    using namespace cute;
    constexpr int kWarpgroup = cutlass::NumThreadsPerWarpGroup;
    typename Mainloop::TiledMma mma;
    auto const own = mma.get_slice(__shfl_sync(~0u, thread / kWarpgroup, 0) * kWarpgroup);
    auto const a = own.partition_fragment_A(
        make_tensor(make_smem_ptr(shared.smem_A.data()), typename Mainloop::SmemLayoutA{}));
    auto const b = own.partition_fragment_B(
        make_tensor(make_smem_ptr(shared.smem_B.data()), typename Mainloop::SmemLayoutB{}));
    State oldest = next;

    auto const start = [&](auto& part) {
      pipeline.consumer_wait(next);
      warpgroup_fence_operand(part);
      warpgroup_arrive();
      CUTE_UNROLL
      for (int step = 0; step < size<2>(a); ++step) {
        mma.accumulate_ = step ? GMMA::ScaleOut::One : GMMA::ScaleOut::Zero;
        gemm(mma, a(_, _, step, next.index()), b(_, _, step, next.index()), part);
      }
      warpgroup_commit_batch();
      ++next;
    };
    auto const finish = [&](auto& part, auto later_ones) {
      warpgroup_wait<later_ones>();
      warpgroup_fence_operand(part);
      pipeline.consumer_release(oldest);
      ++oldest;
      CUTE_UNROLL
      for (int i = 0; i < size(total); ++i) {
        total(i) += part(i);
      }
      warpgroup_fence_operand(total);
    };

    auto even = make_fragment_like(total), odd = make_fragment_like(total);
    clear(total);
    // ptxas serialises wgmma if one is in flight where a loop turns.
    CUTE_NO_UNROLL
    for (; tiles >= 2 * kPairs; tiles -= 2 * kPairs) {
      start(even);
      CUTE_UNROLL
      for (int pair = 1; pair <= kPairs; ++pair) {
        start(odd);
        finish(even, _1{});
        if (pair < kPairs) {
          start(even);
          finish(odd, _1{});
        }
      }
      finish(odd, _0{});
    }
    CUTE_NO_UNROLL
    for (; tiles > 0; --tiles) {
      start(even);
      finish(even, _0{});
    }
  }

  // CUTLASS's would release the last stage again.
  template <class... Arguments>
  CUTLASS_DEVICE void mma_tail(Arguments...) {}
};

}  // namespace pytest_cutlass
