// The launcher of the voxel kernels: one call is one job. Python mirrors its structures.
#pragma once

#include "abi/entry.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "ops/voxel/construction.cuh"
#include "ops/voxel/leaf.cuh"
#include "ops/voxel/schedule.cuh"
#include "ops/voxel/wgmma.cuh"

namespace pytest_cutlass {
namespace voxel {

enum class Job : int { kCensus, kGrid, kTiles, kLeafProduct, kWgmmaProduct };

struct Call {
  Job job;
  Topology topology;  // a grid under construction is its source
  Construction construction;
  Census* census;  // in host memory
  Sorting sorting;
  Tiles tiles;
  Operands operands;
};

constexpr int kThreads = 256;

template <class Tag, class Body>
__global__ __launch_bounds__(kThreads) void for_each(int count, __grid_constant__ Body const body) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();  // lets the wgmma kernel start beside the packing
#endif
  if (int const index = blockIdx.x * kThreads + threadIdx.x; index < count) {
    body(index);
  }
}

// In the shape of CUTLASS's device adapters, which entry.cuh drives.
template <class Tag>
class Adapter {
 public:
  static constexpr int kStages = leaf::kStages;
  struct Arguments : Call, Context {};

  static cutlass::Status can_implement(Arguments const& call) {
    int const size = call.topology.kernel_size, stride = call.topology.stride;
    int const in = call.operands.in_channels, out = call.operands.out_channels;
    bool const fits_both = size < kLeafSide && in > 0 && out > 0 && (in | out) % kChunk == 0;
    bool const fits_leaf = fits_both && size % 2 == 1 && size > 1 && stride <= 2;
    bool const refuses = (call.job == Job::kLeafProduct && !fits_leaf) ||
                         (call.job == Job::kWgmmaProduct && !(fits_both && Tag::kHasWgmma));
    return refuses ? cutlass::Status::kErrorInvalidProblem : cutlass::Status::kSuccess;
  }

  static size_t get_workspace_size(Arguments const& call) {
    switch (call.job) {
      case Job::kCensus:
        return 0;
      case Job::kGrid:
        return std::max(bytes_for(sort_leaves, call), bytes_for(add_counts, call));
      case Job::kTiles:
        return bytes_for(sort_rows, call);
      default:
        return Convolution{call.topology, call.operands, nullptr}.packed_size() * sizeof(float);
    }
  }

  cutlass::Status initialize(Arguments const& call, void*, cudaStream_t) {
    call_ = call;
    return cutlass::Status::kSuccess;
  }

  cutlass::Status run(cudaStream_t) {
    switch (call_.job) {
      case Job::kCensus:
        take_census();
        break;
      case Job::kGrid:
        make_grid();
        break;
      case Job::kTiles:
        make_tiles();
        break;
      default:
        convolve({call_.topology, call_.operands, static_cast<float*>(call_.workspace)});
    }
    has_failed_ |= cudaGetLastError() != cudaSuccess;
    return has_failed_ ? cutlass::Status::kErrorInternal : cutlass::Status::kSuccess;
  }

 private:
  using Algorithm = cudaError_t(Arguments const&, void* workspace, size_t& bytes);

  static cudaError_t sort_leaves(Arguments const& call, void* workspace, size_t& bytes) {
    Construction const& work = call.construction;
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, work.codes, work.sorted_codes,
                                           work.heads, work.sorted_heads,
                                           call.topology.source.leaves, 0, kCodeBits, call.stream);
  }

  static cudaError_t add_counts(Arguments const& call, void* workspace, size_t& bytes) {
    Grid const& grid = call.topology.source;
    return cub::DeviceScan::InclusiveScan(workspace, bytes, grid.words, grid.words, AddCounts{},
                                          grid.leaves * kLeafWords, call.stream);
  }

  static cudaError_t sort_rows(Arguments const& call, void* workspace, size_t& bytes) {
    Grid const& grid = call.topology.target;
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, call.sorting.keys,
                                           call.sorting.sorted_keys, grid.rows, call.tiles.outputs,
                                           grid.voxels, 0, 32, call.stream);
  }

  static size_t bytes_for(Algorithm algorithm, Arguments const& call) {
    size_t bytes = 0;
    algorithm(call, nullptr, bytes);
    return bytes;
  }

  // CUB clears the last error, also that of an earlier launch, so its answer must be kept.
  bool apply(Algorithm algorithm) {
    size_t bytes = SIZE_MAX / 2;  // the caller has asked for the size
    has_failed_ = !call_.workspace || algorithm(call_, call_.workspace, bytes) != cudaSuccess;
    return !has_failed_;
  }

  // Waits for the GPU, since the count of leaves sizes the grid.
  void take_census() {
    Construction const& work = call_.construction;
    fill(work.claims, 2 * work.claim_count + sizeof(Census) / sizeof(int), kAbsent);
    each(call_.topology.source.voxels, CountLeaves{call_.topology.source, work});
    cudaMemcpyAsync(call_.census, work.census(), sizeof(Census), cudaMemcpyDeviceToHost,
                    call_.stream);
    cudaStreamSynchronize(call_.stream);
  }

  void make_grid() {
    Grid const& grid = call_.topology.source;
    if (!apply(sort_leaves)) {
      return;
    }
    fill(grid.slots, grid.slot_count, kAbsent);
    fill(grid.words, grid.leaves * kLeafWords, 0);
    each(grid.leaves, EnterLeaf{grid, call_.construction});
    each(grid.voxels, MarkVoxel{grid});
    if (apply(add_counts)) {
      each(grid.voxels, PlaceVoxel{grid});
    }
  }

  void make_tiles() {
    Topology const& topology = call_.topology;
    each(topology.target.voxels, KeyRow{topology, call_.sorting});
    if (!apply(sort_rows)) {
      return;
    }
    fill(call_.tiles.live, topology.tiles() * topology.tap_words() * kSlabs, 0);
    each(topology.tiles() * kTileRows, TabulateRow{topology, call_.sorting, call_.tiles});
    if (int const blocks = call_.tiles.blocks; topology.tiles() > blocks) {
      deal_tiles<Tag><<<1, blocks, kDealingBytes, call_.stream>>>(topology, call_.tiles);
    } else {
      deal_slabs<Tag><<<1, blocks * kSlabs, kDealingBytes, call_.stream>>>(topology, call_.tiles);
    }
  }

  template <int Columns = 128>
  void convolve(Convolution const& problem) {
    if constexpr (Columns > kChunk) {
      if (Columns > problem.columns()) {
        return convolve<Columns / 2>(problem);
      }
    }
    each(problem.packed_size(), PackWeight{problem});
    if (call_.job == Job::kLeafProduct) {
      dim3 const blocks(problem.target.leaves, problem.column_tiles());
      launch(leaf::convolve<Tag, Columns>, blocks, leaf::kThreads, sizeof(leaf::Shared<Columns>),
             problem);
    } else if constexpr (Tag::kHasWgmma) {
      dim3 const blocks(call_.tiles.blocks, problem.column_tiles());
      launch(wgmma::convolve<Tag, Columns>, blocks, wgmma::kThreads,
             sizeof(wgmma::Shared<Columns>), problem, call_.tiles);
    }
  }

  template <class T>
  void fill(T* first, size_t count, int byte) {
    cudaMemsetAsync(first, byte, count * sizeof(T), call_.stream);
  }

  template <class Body>
  void each(int count, Body const& body) {
    for_each<Tag><<<(count - 1) / kThreads + 1, kThreads, 0, call_.stream>>>(count, body);
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), dim3 blocks, int threads, size_t shared_bytes,
              Parameters... parameters) {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t const config{blocks,       dim3(threads), shared_bytes,
                                    call_.stream, &overlap,      call_.job == Job::kWgmmaProduct};
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    cudaLaunchKernelEx(&config, kernel, parameters...);
  }

  Arguments call_;
  bool has_failed_ = false;
};

}  // namespace voxel

template <class Tag>
struct Voxel {
  using Adapter = voxel::Adapter<Tag>;
  using Call = voxel::Call;
  static constexpr int shared_bytes =
      Tag::kHasWgmma ? sizeof(voxel::wgmma::Shared<128>) : sizeof(voxel::leaf::Shared<128>);

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    return {call, context};
  }
};

}  // namespace pytest_cutlass
