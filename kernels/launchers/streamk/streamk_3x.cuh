// Stream-K in CUTLASS's 3.x API, around the launcher of a dense, sparse or block-scaled kernel.
#pragma once

#include "launchers/gemm/gemm_3x.cuh"
#include "launchers/streamk/streamk.cuh"

#include "cutlass/detail/cluster.hpp"

namespace pytest_cutlass {

// A mainloop or an epilogue that makes no TMA descriptors, since those need the driver.
template <class Collective>
struct WithoutDescriptors : Collective {
  template <class... Ignored>
  static typename Collective::Params to_underlying_arguments(Ignored const&...) {
    return {};
  }
};

template <template <class> class Gemm, class Kernel>
struct StreamK3x : Gemm<Kernel> {
  using Call = StreamKCall;
  using Adapter = typename Gemm<Kernel>::Adapter;

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    auto arguments = Gemm<Kernel>::arguments(call, context);
    auto& scheduler = arguments.scheduler;
    using Mode = decltype(scheduler.decomposition_mode);
    using Reduction = decltype(scheduler.reduction_mode);
    constexpr Mode kModes[] = {Mode::Heuristic, Mode::DataParallel, Mode::SplitK, Mode::StreamK};
    scheduler.decomposition_mode = kModes[int(call.decomposition)];
    scheduler.reduction_mode =
        call.deterministic ? Reduction::Deterministic : Reduction::Nondeterministic;
    scheduler.splits = call.splits;
    if (call.sm_count > 0) {
      arguments.hw_info.sm_count = call.sm_count;
    }
    return arguments;
  }

  static Partition partition(Call const& call, Context const& context, int) {
    // The same kernel code makes the scheduler's parameters and the grid as in a launch.
    using OnHost = cutlass::gemm::kernel::GemmUniversal<
        typename Kernel::ProblemShape, WithoutDescriptors<typename Kernel::CollectiveMainloop>,
        WithoutDescriptors<typename Kernel::CollectiveEpilogue>, typename Kernel::TileSchedulerTag>;
    using Tile = typename Kernel::TileShape;
    auto const params = OnHost::to_underlying_arguments(
        StreamK3x<Gemm, OnHost>::arguments(call, context), nullptr);

    Partition partition{};
    partition.grid = OnHost::get_grid_shape(params);
    partition.slot_bytes =
        cute::size<0>(Tile{}) * cute::size<1>(Tile{}) * sizeof(typename Kernel::ElementAccumulator);
    // A tile has one lock for each of the two warp groups that hold its sums, or one under tcgen05.
    partition.lock_bytes = 2 * sizeof(int);
    if constexpr (Kernel::ArchTag::kMinComputeCapability == 100) {
      partition.slot_bytes /= cute::size(typename Kernel::AtomThrShapeMNK{});
      partition.lock_bytes = sizeof(int);
    }
    partition.workspace_bytes = Adapter::get_workspace_size(arguments(call, context));
    note_clearing(
        [&](void* workspace) { Kernel::initialize_workspace(arguments(call, context), workspace); },
        partition);
    auto const cluster = cutlass::detail::select_cluster_shape(
        typename Kernel::ClusterShape{}, arguments(call, context).hw_info.cluster_shape);
    walk(params.scheduler, dim3(cute::size<0>(cluster), cute::size<1>(cluster)), partition);
    return partition;
  }
};

}  // namespace pytest_cutlass
