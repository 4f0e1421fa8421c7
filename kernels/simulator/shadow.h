// Shadow memory: for each 16 bytes, the last write and the reads since.
//
// An instruction does the same to many cells that have had the same done to them. So cells share
// their histories, and what an access makes of a history is worked out once.
#pragma once

#include <array>
#include <utility>

#include "clocks.h"
#include "program.h"

namespace simulator {

using Triple = std::array<uint32_t, 3>;

enum class Use : uint8_t {
  kRead,
  kWrite,
  kUpdate,   // both, as an atomic or an MMA's sum
  kConsult,  // the hardware goes by it: an mbarrier or a tensor map
};
inline bool writes(Use use) { return use == Use::kWrite || use == Use::kUpdate; }

// What makes an access. All but the first are asynchronous, and the last four are the async proxy.
enum class Unit : uint8_t {
  kWarp,
  kCopy,
  kTmemLoad,
  kTmemStore,
  kBulkLoad,
  kBulkStore,
  kWgmma,
  kTcgen05,
};

template <class T>
void discard(T* object) {
  delete object;
}

// A shared pointer for one thread. The atomic counts of std's would double the cost of a cell.
template <class T>
class Ref {
 public:
  Ref(T* object = nullptr) : object_(object) { object && ++object->references; }
  Ref(Ref const& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) { return std::swap(object_, other.object_), *this; }
  ~Ref() {
    if (object_ && !--object_->references) destroy();
  }
  operator T*() const { return object_; }
  T* operator->() const { return object_; }

 private:
  [[gnu::noinline]] void destroy() { discard(object_); }

  T* object_;
};

// One execution of an instruction by a warp.
struct Access {
  bool has_ended(Clock const& clock, Use use) const {
    return clock.covers(end) || (!writes(use) && clock.covers(end_of_reads));
  }

  Instruction const* instruction;
  Triple block;
  int warp;
  Unit unit;
  Stamp start, end;
  Stamp end_of_reads = {};  // where another wait tells of that alone
  uint32_t mbarrier = 0;    // the shared byte of the one that it signals
  Word serial = 0;          // the same in a replay
  int references = 0;
};

constexpr int kCell = 16;  // bytes
using Bytes = uint16_t;    // a bit for each of a cell's

struct History {
  struct Entry {
    Ref<Access> access;
    Use use;
    Bytes bytes;
  };
  // A race that shows if one access is given other values: see races.h.
  struct Conflict {
    int race;
    Word serial;
    Bytes bytes;
  };

  std::vector<Entry> entries = {};
  // What the current access makes of it, if `bytes` are not 0.
  Bytes bytes = 0;
  Use use = Use::kRead;
  Ref<History> next = {};
  std::vector<Conflict> conflicts = {};
  int references = 0;
};

// Histories come and go in bursts, which malloc serves slowly.
inline thread_local std::vector<std::unique_ptr<History>> spare_histories;

inline void discard(History* history) {
  history->entries.clear(), history->bytes = 0, history->next = {};
  spare_histories.emplace_back(history);
}

inline History* new_history() {
  if (spare_histories.empty()) return new History;
  History* const history = spare_histories.back().release();
  spare_histories.pop_back();
  return history;
}

enum class Memory : uint8_t { kShared, kTensor, kGlobal };

struct Shadow {
  Memory memory;
  uint8_t* start;
  std::function<std::string(Word offset)> name;
  uint32_t number;  // the same in a replay
  std::vector<Ref<History>> cells;
  Ref<History> blank = new_history();   // stands for those that are null
  uint8_t const* is_written = nullptr;  // before the launch, for each byte of a workspace
};

}  // namespace simulator
