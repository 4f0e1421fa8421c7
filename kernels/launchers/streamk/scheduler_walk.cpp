// Runs the device side of CUTLASS's Stream-K schedulers on the host, one block after another.
//
// A plain C++ compiler sees no __device__, so those functions become ordinary ones. What they
// would multiply, store and wait for is replaced by stand-ins that take notes.

// nvcc hands this file to the host compiler, and CUTLASS must not take that for nvcc.
#undef __NVCC__
#undef __CUDACC_VER_MAJOR__

#include "abi/runtime.h"
#include "launchers/streamk/partition.cuh"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

static thread_local dim3 blockIdx, blockDim, gridDim, threadIdx(0, 0, 0), clusterDim;
using std::max;
using std::min;
static void __syncthreads() {}
static int __shfl_sync(unsigned, int value, int) { return value; }
// Named in code that never runs here.
void __syncwarp(unsigned = ~0u);
void __threadfence();
int __syncthreads_and(int), __ffs(int);
template <class T>
T atomicAdd(T*, T);
template <class T>
T atomicCAS(T*, T, T);

#include "cute/tensor.hpp"
#include "cute/arch/cluster_sm90.hpp"
#include "cutlass/barrier.h"
#include "cutlass/block_striped.h"
#include "cutlass/gemm/gemm.h"
#include "cutlass/pipeline/pipeline.hpp"

namespace {

using pytest_cutlass::Partition;
using pytest_cutlass::Piece;

constexpr size_t kMostPieces = 1 << 24;
// The size of a slot here. It is the workspace's alignment, so no offset is rounded.
constexpr int kSlotBytes = 128;

// A tile that sm80's separate reduction writes, once that many pieces have arrived.
struct Reduced {
  cutlass::MatrixCoord tile;
  int awaited;
};

struct Notes {
  std::vector<Piece> pieces;
  std::vector<Reduced> reduced;
  int block, awaited;
  size_t slots;
};
thread_local Notes notes;

char* const kNoWorkspace = reinterpret_cast<char*>(1 << 20);  // CUTLASS refuses a null one
thread_local Partition* being_cleared;

void note_piece(int batch, int row, int column, int first, int count) {
  if (notes.pieces.size() == kMostPieces) {
    std::fprintf(stderr, "the scheduler has handed out %zu pieces of work\n", kMostPieces);
    std::abort();
  }
  notes.pieces.push_back({notes.block, batch, row, column, first, count, 0, -1, -1, -1, 0});
}

// The workspace starts at address 0, so a pointer into it is an offset.
size_t slot_at(void const* pointer) { return reinterpret_cast<size_t>(pointer) / kSlotBytes; }

template <int Threads, class Fragment>
struct NotingReduce {
  static void store(Fragment* slot, Fragment const&, int) {
    notes.pieces.back().slot = slot_at(slot);
  }
  static void reduce(Fragment* slot, Fragment const& sums, int) { store(slot, sums, 0); }
  static void load_add(Fragment& sums, Fragment* slot, int) { store(slot, sums, 0); }
};

struct NotingBarrier {
  using T = int;
  static void wait_eq(void*, int, int lock, int count) {
    notes.pieces.back().lock = lock;
    notes.pieces.back().awaited = count;
  }
  static void wait_eq_reset(void* locks, int, int lock, int count) {
    notes.awaited = count;
    // A block of the separate reduction has no piece.
    if (!notes.pieces.empty() && notes.pieces.back().block == notes.block) {
      wait_eq(locks, 0, lock, count);
    }
  }
  static void wait_lt(void*, int, int, int) {}
  static void arrive_inc(void*, int, int lock, int count = 1) {
    notes.pieces.back().lock = lock;
    notes.pieces.back().added += count;
  }
  static void arrive_range_inc(void* locks, int, int first, int locks_count) {
    arrive_inc(locks, 0, first + locks_count - 1);
  }
};

struct NotingBarrierManager {
  static constexpr int ThreadCount = 1;
  static void wait_eq(int, void* locks, int, int lock, int count) {
    notes.slots = slot_at(locks);
    NotingBarrier::wait_eq(locks, 0, lock, count);
  }
  static void wait_lt(int, void*, int, int, int) {}
  static void arrive_inc(int, void* locks, int, int lock, int count) {
    notes.slots = slot_at(locks);
    NotingBarrier::arrive_inc(locks, 0, lock, count);
  }
};

}  // namespace

namespace cute {
static dim3 place_in_cluster() {
  return {blockIdx.x % clusterDim.x, blockIdx.y % clusterDim.y, 0};
}
}  // namespace cute

#define BlockStripedReduce NotingReduce
#define block_id_in_cluster() place_in_cluster()
#include "cutlass/gemm/kernel/tile_scheduler.hpp"
#include "cutlass/gemm/threadblock/threadblock_swizzle_streamk.h"
#define Barrier NotingBarrier
#include "cutlass/gemm/kernel/gemm_universal_streamk.h"

namespace {

namespace schedulers = cutlass::gemm::kernel::detail;

// Only the host side of a scheduler depends on these shapes.
using Tile = cute::Shape<cute::Int<kSlotBytes / sizeof(float)>, cute::_1, cute::_1>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
using Sm90 = schedulers::PersistentTileSchedulerSm90StreamK<Tile, Cluster>;
using Sm100 = schedulers::PersistentTileSchedulerSm100StreamK<Tile, Cluster, 2>;

template <class Body>
void for_each_block(Partition& partition, Body body) {
  notes = {};
  gridDim = partition.grid;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x, ++notes.block) {
        body();
      }
    }
  }
  partition.pieces = notes.pieces.data();
  partition.count = notes.pieces.size();
}

// sm100's scheduler hands its partial sums to sm90's code, too.
void note_work(Sm90::Params const& params, Sm90::WorkTileInfo const& work) {
  note_piece(work.L_idx, work.M_idx, work.N_idx, work.K_idx, work.k_tile_count);
  notes.pieces.back().writes = Sm90::compute_epilogue(work, params);
  auto sums = cute::make_tensor<float>(cute::Shape<cute::_1>{});
  Sm90::fixup_helper<decltype(sums), NotingBarrierManager>(params, work, sums, 1, 0);
}

// Stands in for the mainloop, the epilogue and the iterators of sm80's kernel. A tile is one
// element, so coordinates count tiles.
struct StandIn {
  using Element = char;
  using Layout = cutlass::layout::RowMajor;
  using Shape = cutlass::gemm::GemmShape<1, 1, 1>;
  using WarpCount = Shape;
  using InstructionShape = Shape;
  using IteratorA = StandIn;
  using IteratorB = StandIn;
  using OutputTileIterator = StandIn;
  using OutputOp = StandIn;
  using AccessType = StandIn;
  using Operator = StandIn;
  using Policy = StandIn;
  using OperatorClass = void;
  using ArchTag = void;
  struct Params {};
  struct SharedStorage {};
  struct FragmentC {
    char one_threads_share[kSlotBytes / 32];
    void clear() {}
  };
  static constexpr auto kTransformA = cutlass::ComplexTransform::kNone, kTransformB = kTransformA;
  static constexpr int kStages = 1, kElements = 1, kElementsPerAccess = 1;
  static constexpr size_t kWorkspaceBytesPerBlock = kSlotBytes;
  static inline thread_local int kAccumulatorFragments;

  cutlass::MatrixCoord start;

  explicit StandIn(Params) {}
  StandIn(SharedStorage&, int, int, int) {}
  StandIn(Params, char*, cutlass::MatrixCoord, int, cutlass::MatrixCoord start) : start(start) {}

  void operator()(int count, FragmentC&, StandIn a, StandIn b, FragmentC&) {
    note_piece(blockIdx.z, a.start.row(), b.start.column(), a.start.column(), count);
  }
  void operator()(StandIn, StandIn, FragmentC&, StandIn) { ++notes.pieces.back().writes; }
  // A block has two slots: one for a tile that it starts, and one for a tile that it goes on with.
  void share(int block, void*, FragmentC&, bool starts) {
    notes.pieces.back().slot = 2 * block + !starts;
  }
  void reduce(int, int, int fragment, void*, StandIn, StandIn d, StandIn) {
    if (fragment == kAccumulatorFragments - 1) {
      notes.reduced.push_back({d.start, notes.awaited});
    }
  }
};

}  // namespace

void pytest_cutlass::walk(Sm90::Params const& params, dim3 cluster, Partition& partition) {
  clusterDim = cluster;
  for_each_block(partition, [&] {
    Sm90 scheduler(params);
    auto work = scheduler.initial_work_tile_info(Cluster{});
    for (; work.is_valid(); work = cute::get<0>(scheduler.fetch_next_work(work))) {
      note_work(params, work);
    }
  });
  partition.locks_offset = notes.slots * partition.slot_bytes;
}

// The hardware lets a running cluster take over one that has not started. Here none does.
void pytest_cutlass::walk(Sm100::Params const& params, dim3 cluster, Partition& partition) {
  clusterDim = cluster;
  for_each_block(partition, [&] {
    Sm100 scheduler(nullptr, params, cute::place_in_cluster());
    auto work = scheduler.initial_work_tile_info(Cluster{});
    for (bool more = work.is_valid(); more; more = scheduler.continue_current_work(work)) {
      note_work(params.sk_params_, work);
    }
  });
  partition.locks_offset = notes.slots * partition.slot_bytes;
}

void pytest_cutlass::walk(cutlass::gemm::threadblock::ThreadblockSwizzleStreamK const& mapping,
                          int epilogue_fragments, Partition& partition) {
  using Mapping = cutlass::gemm::threadblock::ThreadblockSwizzleStreamK;
  using Kernel = cutlass::gemm::kernel::GemmUniversalStreamk<StandIn, StandIn, Mapping>;
  StandIn::kAccumulatorFragments = epilogue_fragments;
  Kernel::Params params;
  params.block_mapping = mapping;
  params.block_mapping.problem_size = {mapping.tiled_shape().m(), mapping.tiled_shape().n(),
                                       mapping.iters_per_tile()};
  Kernel::SharedStorage shared;
  for_each_block(partition, [&] { Kernel::invoke(params, shared); });
  // The separate reduction goes on the account of each tile's last piece.
  partition.own_slots = !notes.reduced.empty();
  for (auto const& [tile, awaited] : notes.reduced) {
    for (Piece& piece : notes.pieces) {
      if (piece.row == tile.row() && piece.column == tile.column() &&
          piece.first + piece.count == mapping.iters_per_tile()) {
        ++piece.writes;
        piece.awaited = awaited - piece.added;
      }
    }
  }
}

void pytest_cutlass::note_clearing(std::function<void(void*)> const& initialize,
                                   Partition& partition) {
  being_cleared = &partition;
  Runtime noting{};
  noting.attribute = [](int*, int) -> int { return cudaErrorNoDevice; };
  noting.fill = [](void* start, int byte, size_t count) {
    being_cleared->cleared_offset = static_cast<char*>(start) - kNoWorkspace;
    being_cleared->cleared_bytes = byte == 0 ? count : 0;
    return 0;
  };
  UsingRuntime const scope(&noting);
  initialize(kNoWorkspace);
}
