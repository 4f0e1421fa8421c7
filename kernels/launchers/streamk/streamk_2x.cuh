// Stream-K in CUTLASS's 2.x API. It has no mode: one SM means data-parallel, and the batch count
// of an unbatched problem is the split count.
#pragma once

#include "launchers/gemm/gemm_2x.cuh"
#include "launchers/streamk/streamk.cuh"

#include "cutlass/gemm/threadblock/threadblock_swizzle_streamk.h"

namespace pytest_cutlass {

template <template <class> class Gemm, class Kernel>
struct StreamK2x : Gemm<Kernel> {
  using Call = StreamKCall;
  using Arguments = typename Gemm<Kernel>::Adapter::Arguments;

  static Arguments arguments(Call const& call, Context const& context) {
    Arguments arguments = Gemm<Kernel>::arguments(call, context);
    if (call.decomposition == Decomposition::kDataParallel) {
      arguments.avail_sms = 1;
    } else if (call.sm_count > 0) {
      arguments.avail_sms = call.sm_count;
    }
    return arguments;
  }

  // These two open protected members.
  struct Device : cutlass::gemm::device::GemmUniversalBase<Kernel> {
    static int occupancy() {
      Device::init_device_props();
      return Device::sm_occupancy_;
    }
  };
  struct Params : Kernel::Params {
    using Kernel::Params::Params;
    using Kernel::Params::get_partials_workspace_size;
  };

  static Partition partition(Call const& call, Context const& context, int occupancy) {
    Params params(Gemm<Kernel>::Adapter::to_underlying_arguments(arguments(call, context)),
                  context.sm_count, occupancy > 0 ? occupancy : Device::occupancy());
    Partition partition{};
    partition.grid = params.get_grid_dims();
    partition.slot_bytes = Kernel::kThreadCount * sizeof(typename Kernel::AccumulatorTile);
    partition.lock_bytes = sizeof(int);
    partition.locks_offset = params.get_partials_workspace_size();
    partition.workspace_bytes = params.get_workspace_size();
    note_clearing([&](void* workspace) { params.init_workspace(workspace); }, partition);
    walk(params.block_mapping, Kernel::Epilogue::kAccumulatorFragments, partition);
    return partition;
  }
};

}  // namespace pytest_cutlass
