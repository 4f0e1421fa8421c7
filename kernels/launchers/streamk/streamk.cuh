// What Stream-K launchers add to a GEMM's: run-time options, and the partition that they lead to.
// Besides what entry.cuh asks, such a launcher has `partition(call, context)`, which needs no GPU.
#pragma once

#include "abi/gemm_call.cuh"
#include "launchers/streamk/partition.cuh"

namespace pytest_cutlass {

// Python mirrors these.
enum class Decomposition { kHeuristic, kDataParallel, kSplitK, kStreamK };

struct StreamKCall : GemmCall {
  Decomposition decomposition;
  int splits, deterministic;
  int sm_count;  // how many SMs to use; 0 for all
};

}  // namespace pytest_cutlass

// `occupancy` is the blocks that fit an SM; 0 asks the GPU. Only sm80's scheduler uses it.
#define PYTEST_CUTLASS_EXPORT_PARTITION(symbol, Launcher)                                   \
  PYTEST_CUTLASS_API pytest_cutlass::Partition symbol##_partition(                          \
      Launcher::Call const* call, pytest_cutlass::Context const* context, int occupancy) {  \
    pytest_cutlass::UsingRuntime const scope(context->runtime);                             \
    return Launcher::partition(*call, *context, occupancy);                                 \
  }
