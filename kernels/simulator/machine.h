// The state of a launch: a grid of clusters of blocks of warps.
#pragma once

#include <deque>
#include <random>
#include <unordered_map>

#include "tracker.h"

namespace simulator {

constexpr uint8_t kPoison = 0xff;  // in all memory that nobody has written: a NaN in most formats

struct Buffer {
  char const* name;
  Word start, size;
  uint8_t* is_written;  // for each byte of a workspace, and otherwise null
};

using Images = std::map<int, std::vector<uint8_t>>;  // of buffers, by their indices
inline std::vector<uint8_t> contents_of(Buffer const& buffer) {
  auto const start = reinterpret_cast<uint8_t const*>(buffer.start);
  return {start, start + buffer.size};
}

// When warps and asynchronous work take their turns. A GPU may choose any of these orders.
enum class Pace : int {
  kLateCopies,  // copies are done as late as can be, and all else at once
  kLateWarps,   // copies are done at once; tcgen05's work and some warps are late
  kMixed,       // each by chance, in short turns
};

// Python mirrors this.
struct Job {
  uint8_t* parameters;
  Buffer const* buffers;
  int const* known_kinds;  // of races that earlier launches of the case have shown
  Word seed;
  int64_t budget;  // of steps
  uint32_t grid[3], block[3], cluster[3];
  uint32_t preferred_cluster[3];  // a multiple of `cluster`, or zeros
  uint32_t parameter_bytes, local_bytes;
  uint32_t shared_start, shared_end;  // the offsets that a block may use
  int buffer_count, known_count;
  int resident_clusters;  // of the shape `cluster`
  int sm_count;
  int capability;  // 90 for compute capability 9.0
  Pace pace;
  int is_tracked;  // for races
};

inline std::string name_of(Triple block) {
  return text("block (", block[0], ", ", block[1], ", ", block[2], ")");
}
inline uint32_t volume(uint32_t const* extents) { return extents[0] * extents[1] * extents[2]; }
inline Triple unravel(Word index, uint32_t const* extents) {
  return {uint32_t(index % extents[0]), uint32_t(index / extents[0] % extents[1]),
          uint32_t(index / extents[0] / extents[1])};
}
inline Triple divide(uint32_t const* whole, uint32_t const* part) {
  return {whole[0] / part[0], whole[1] / part[1], whole[2] / part[2]};
}
// Of one of the parts of a box of blocks that starts at `corner`.
inline Triple first_block(Triple corner, Word index, uint32_t const* whole, uint32_t const* part) {
  Triple const place = unravel(index, divide(whole, part).data());
  for (int axis = 0; axis < 3; ++axis) corner[axis] += place[axis] * part[axis];
  return corner;
}

struct Grid;
struct Cluster;
struct Block;

struct Origin {
  Warp* warp = nullptr;
  Instruction const* instruction = nullptr;
};

// Asynchronous work that an instruction has started.
struct Deferred {
  Origin origin;
  Operation operation;
  std::function<void()> work;
};

// The copies that a warp's threads have started, in the groups that they have committed.
struct Groups {
  struct Copy {
    Mask lanes;  // that have yet to wait for it
    int group;
    uint32_t time;
    Deferred deferred;  // with no work if that is done
  };
  std::vector<Copy> pending;
  int committed[kLanes] = {};
  Counter started = {};
  uint32_t ended = 0;  // the time of the last instruction whose lanes have all been waited for
};

// Lanes of a warp that are at the same instruction.
struct Path {
  int next;
  Mask lanes;
  Mask awaited = 0;               // the lanes that must join it before it goes on
  Word const* watched = nullptr;  // it sleeps while this word holds `seen`
  Word seen = 0;
  bool may_time_out = false;
  bool has_yielded = false;  // for the rest of the warp's turn
  std::optional<Clock> clock = {};  // while the warp's is another path's
};

struct Warp {
  Register& operator[](Slot slot) { return slot < 0 ? constants[~slot] : registers[slot]; }
  int leader() const { return __builtin_ctz(active); }
  // An operand that is the same in all active lanes.
  Word uniform(Slot slot) { return (*this)[slot][leader()]; }

  Grid& grid;
  Block& block;
  int index;  // in its block
  Register* constants;
  Mask live;  // the lanes that have not exited
  std::vector<Register> registers = {};
  std::vector<uint8_t> local = {};  // of each lane in turn
  std::vector<Path> paths = {};
  Path* path = nullptr;  // the running one
  Mask active = 0;       // its lanes that the guard lets through
  Groups copies = {}, bulk_copies = {};
  Word wgmma_groups = 0;                  // that it has committed
  bool is_at_cluster_barrier = false;     // from its arrival until all have arrived
  bool has_arrived_for_cluster = false;   // from its arrival until its wait
  bool has_polled = false;                // since its last store
  Instruction const* waits_at = nullptr;  // its last wait, for the report of a deadlock
  std::function<std::string()> waits_for = {};

  uint32_t agent = 0, time = 0;
  Clock clock = {};  // of the path that has run last
  // These two are for its cluster, and for the whole GPU.
  Snapshot fenced[2] = {};  // its clock at its last fence
  Clock observed[2] = {};   // what its relaxed reads have seen, and a fence would acquire
  Counter bulk_writes = {}, tcgen05_work = {}, tmem_loads = {}, tmem_stores = {};
  Counter stored_tmem_loads = {};  // those after which it has stored to other memory
  // The first warp of four has these for all.
  Counter wgmma = {};
  std::map<Word, Clock> wgmma_starts = {};  // by group
};

// What is tracked of an mbarrier.
struct Phases {
  explicit Phases(uint32_t cluster) : gathered{cluster}, released{cluster} {}
  Counter ended;
  Clock gathered, released;                         // so far, and by the last phase that ended
  std::array<std::vector<Ref<Access>>, 3> signals;  // of this phase, the last and the one before
  std::vector<Ref<Access>> waits;                   // that have seen the last phase end
  std::map<uint32_t, Word> first_looks;  // since then: the serial of each warp's, by its agent
};

struct NamedBarrier {
  Word phase = 0;
  int arrived = 0;   // threads, in whole warps
  int expected = 0;  // 0 for all that have not exited
  int votes = 0, ayes = 0;
  std::vector<std::function<void()>> on_completion = {};
  std::vector<Warp*> waiters = {};
  std::optional<Clock> clock = {};
};

struct TensorMemory {
  static constexpr int kLanes = 128, kColumns = 512;
  static constexpr int kUnit = 32;              // the columns that are allocated together
  static constexpr int kPitch = kColumns + 16;  // which spreads lanes over the host's cache
  std::vector<uint32_t> cells;                  // empty until the first allocation
  uint32_t allocated = 0, freed = 0;            // a bit for each unit
  Word meetings = 0;                            // with the other block of its pair
  bool may_allocate = true;
  Origin allocation;
  std::optional<Shadow> shadow;
};

struct Block {
  Cluster& cluster;
  int rank;  // in its cluster
  Triple index;
  std::vector<uint8_t> shared = {};
  std::deque<Warp> warps = {};
  int live_warps = 0;
  std::array<NamedBarrier, 16> barriers = {};
  TensorMemory tmem = {};
  std::deque<Deferred> loads = {};        // done in any order
  std::deque<Deferred> tensor_work = {};  // tcgen05's, done in order
  int sm = 0;
  std::optional<Shadow> shadow = {};
  std::map<uint32_t, Phases> phases = {};  // by offset
  Clock exited = {};                       // what its warps knew then
};

// Something that takes turns. A slow one gets a turn only when the others can do nothing.
struct Actor {
  std::function<void()> turn;
  bool is_slow;
};

struct Cluster {
  Grid& grid;
  uint32_t const* shape;
  std::deque<Block> blocks = {};
  std::vector<Actor> actors = {};
  bool is_slow = false;
  Word barrier_phase = 0;
  uint32_t number = 0, agents = 0;
  Clock gathered = {}, released = {};  // by its barrier
};

// Inputs are not tracked. So a launch that writes a buffer which it has read begins again.
struct Restart {};

struct Grid {
  Program& program;
  Job const& job;
  std::mt19937_64 random;
  Tracker* tracker;   // null if the launch is not tracked
  Images* originals;  // of the buffers that it writes
  // The grid is cut into clusters of the largest shape, and some of those into smaller ones.
  uint32_t const* largest = volume(job.preferred_cluster) ? job.preferred_cluster : job.cluster;
  Word next_cluster = 0;
  std::deque<Triple> pieces = {};  // the first blocks of the smaller ones that have not started
  Origin doing = {};
  Word changes = 0;  // counts whatever could end another warp's wait
  int idle_rounds = 0;
  int64_t steps = 0, steps_at_last_exit = 0;
  std::vector<std::vector<Register>> spare_registers = {};  // of warps that have exited
  std::vector<int> blocks_on_sm = std::vector<int>(job.sm_count);
  uint32_t started_clusters = 0;
  std::vector<std::optional<Shadow>> shadows = decltype(shadows)(job.buffer_count);
  std::vector<char> is_read = std::vector<char>(job.buffer_count);
  std::map<uint32_t, std::unordered_map<uint8_t*, Snapshot>> flags = {};  // by scope

  bool has_waiting_cluster(uint32_t const* shape) const {
    Triple const count = divide(job.grid, largest);
    return next_cluster < Word(count[0]) * count[1] * count[2] ||
           (shape == job.cluster && !pieces.empty());
  }
  // Takes a cluster of that shape that has not started, and gives the index of its first block.
  Triple take_cluster(uint32_t const* shape) {
    if (shape != job.cluster || pieces.empty()) {
      Triple const first = first_block({}, next_cluster++, job.grid, largest);
      if (shape == largest) return first;
      for (Word i = 0; i < volume(largest) / volume(shape); ++i)
        pieces.push_back(first_block(first, i, largest, shape));
    }
    Triple const first = pieces.front();
    pieces.pop_front();
    return first;
  }
  bool coin() { return random() & 1; }
  // Whether a piece of asynchronous work, or a unit that does such work, is to be late.
  bool delays(Pace when = Pace::kLateCopies) {
    return job.pace == Pace::kMixed ? coin() : job.pace == when;
  }
  void perform(Deferred const& deferred) {
    Origin const before = std::exchange(doing, deferred.origin);
    if (tracker) tracker->current = deferred.operation;
    deferred.work();
    if (tracker) tracker->finish();
    doing = before;
    ++changes;
  }
};

}  // namespace simulator
