// The launcher of the voxel kernels: one call is one job.
#pragma once

#include "abi/entry.cuh"

#include "ops/voxel/products.cuh"
#include "ops/voxel/topology.cuh"

namespace pytest_cutlass {
namespace voxel {

// In the shape of CUTLASS's device adapters, which entry.cuh drives.
template <class Tag>
class Adapter {
 public:
  static constexpr int kStages = leaf::kStages;
  using Arguments = Queue<Tag>;

  static cutlass::Status can_implement(Arguments const& call) {
    int const size = call.topology.kernel_size;
    bool const fits =
        size < kLeafSide && call.operands.in_channels > 0 && call.operands.out_channels > 0;
    bool const fits_leaf = size % 2 == 1 && size > 1 && call.topology.stride <= 2;
    bool const refuses = (call.job > Job::kTiles && !fits) ||
                         (call.job == Job::kLeafProduct && !fits_leaf) ||
                         (call.job == Job::kWgmmaProduct && !Tag::kHasWgmma);
    return refuses ? cutlass::Status::kErrorInvalidProblem : cutlass::Status::kSuccess;
  }

  static size_t get_workspace_size(Arguments queue) {
    queue.is_dry = true;
    perform(queue);
    return queue.workspace_bytes;
  }

  cutlass::Status initialize(Arguments const& call, void*, cudaStream_t) {
    queue_ = call;
    return cutlass::Status::kSuccess;
  }

  cutlass::Status run(cudaStream_t) {
    perform(queue_);
    bool const has_failed = queue_.has_failed || cudaGetLastError() != cudaSuccess;
    return has_failed ? cutlass::Status::kErrorInternal : cutlass::Status::kSuccess;
  }

 private:
  static void perform(Queue<Tag>& queue) {
    with_element(queue.operands.type, [&](auto element) {
      using Element = decltype(element);
      switch (queue.job) {
        case Job::kCensus:
          return take_census(queue);
        case Job::kGrid:
          return make_grid(queue);
        case Job::kTiles:
          return make_tiles(queue);
        case Job::kLeafProduct:
          return convolve_by_leaves<Element>(queue);
        case Job::kMmaProduct:
          return convolve_with_mma<Element>(queue);
        case Job::kWeightGradient:
          return differentiate_weights<Element>(queue);
        case Job::kWgmmaProduct:
          if constexpr (Tag::kHasWgmma) {
            convolve_with_wgmma<Element>(queue);
          }
      }
    });
  }

  Queue<Tag> queue_;
};

}  // namespace voxel

template <class Tag>
struct Voxel {
  using Adapter = voxel::Adapter<Tag>;
  using Call = voxel::Call;
  static constexpr int shared_bytes = Tag::kSharedBytes;

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    return {call, context};
  }
};

}  // namespace pytest_cutlass
