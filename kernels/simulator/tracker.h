// Holds each access against the history of its bytes, and lists those that nothing orders.
#pragma once

#include <optional>
#include <tuple>

#include "spoiler.h"

namespace simulator {

enum class Cause : uint8_t {
  kUnordered,
  kUnfenced,  // ordered, but for a proxy fence
  kUnwritten,
  kExited,
  kEarlyArrival,
  kEarlyWait,
  kLateWait,
};

struct Race {
  Cause cause;
  Memory memory;
  History::Entry earlier, later;  // the first has no access for kUnwritten
  std::string where;
  bool is_certain;            // no replay need show that it matters
  bool is_only_unawaited;     // the earlier access is known to have started
  Instruction const* signal;  // a relaxed one that would order them, if it released
};

// A signal that has passed on less than its warp knew.
struct RelaxedSignal {
  Clock known;
  Snapshot released;
  std::optional<Stamp> seen;  // by whoever has waited for it
};

struct Moment {
  Clock clock;
  int references = 0;
};

// An access that is under way, and what is known to come before it.
struct Operation {
  Ref<Access> access = {};
  Clock const* clock = nullptr;
  Ref<Moment> moment = {};  // owns the clock, if the warp goes on meanwhile
};

class Tracker {
 public:
  Operation current;
  std::vector<Race> races;
  std::vector<Suspect> suspects;
  std::map<std::tuple<uint32_t, uint32_t, Instruction const*>, RelaxedSignal> relaxed_signals;
  Word accesses = 0;
  uint32_t shadows = 0;

  // A replay has a spoiler, and tracks nothing.
  explicit Tracker(Spoiler* spoiler) : spoiler_(spoiler) {}
  ~Tracker() { forget(); }

  void touch(Shadow& shadow, Word offset, Word size, Use use) {
    if (current.access != last_) forget();
    if (spoiler_ && spoiler_->is_idle()) return;
    for (Word const end = offset + size; offset < end; offset += kCell - offset % kCell) {
      Bytes const bytes = ((1u << std::min<Word>(end - offset, kCell)) - 1) << offset % kCell;
      spoiler_ ? spoiler_->spoil(shadow, offset / kCell, bytes, use)
               : record(shadow, offset / kCell, bytes, use);
    }
  }

  // At the end of an instruction, or of its asynchronous work.
  void finish() {
    current = {};
    if (spoiler_) spoiler_->finish();
  }

  // The index of the race, which stands for all of that cause between the two instructions.
  int report(Cause cause, Shadow const& shadow, Word offset, History::Entry earlier,
             History::Entry later) {
    bool const is_own = earlier.access && earlier.access->start.has_agent_of(later.access->start);
    if (is_own && earlier.access->start.time > later.access->start.time) std::swap(earlier, later);
    Access const* const first = earlier.access;
    auto const [place, is_new] = indices_.try_emplace(
        {cause, first ? first->instruction : nullptr, later.access->instruction}, races.size());
    if (is_new) {
      bool const is_certain =
          cause > Cause::kUnwritten || earlier.use == Use::kConsult || later.use == Use::kConsult;
      bool const has_started =
          first && first->unit != Unit::kWarp && (is_own || current.clock->covers(first->start));
      races.push_back({cause, shadow.memory, earlier, later, shadow.name(offset), is_certain,
                       has_started, first ? signal_after(earlier, shadow.memory) : nullptr});
    }
    return place->second;
  }

 private:
  static constexpr size_t kMostEntries = 128;  // of a history: older reads are forgotten
  static constexpr size_t kMostSuspects = 1 << 22;

  void record(Shadow& shadow, Word cell, Bytes bytes, Use use) {
    Ref<History>& place = shadow.cells[cell];
    History& history = *(place ? place : shadow.blank);
    if (history.bytes != bytes || history.use != use) derive(shadow, cell, history, bytes, use);
    for (auto const& conflict : history.conflicts) suspect(shadow, cell, conflict);
    if (place != history.next) place = history.next;
  }

  [[gnu::noinline]] void forget() {
    for (History* history : derived_) history->bytes = 0, history->next = {};
    derived_.clear();
    last_ = current.access;
    if (spoiler_ && last_) spoiler_->turn_to(*last_);
  }

  bool is_ordered(History::Entry const& entry) const {
    Access const &earlier = *entry.access, &later = *current.access;
    // A store after a tcgen05.ld stands for its wait only where a warp frees the memory.
    bool const needs_wait = earlier.unit == Unit::kTmemLoad && later.unit != Unit::kWarp;
    if (earlier.has_ended(*current.clock, needs_wait ? Use::kWrite : entry.use)) return true;
    if (earlier.unit == Unit::kTcgen05 && later.unit == Unit::kTcgen05)
      return current.clock->covers(earlier.start);
    bool const moves_tmem = earlier.unit == Unit::kTmemLoad || earlier.unit == Unit::kTmemStore;
    return moves_tmem && later.unit == Unit::kTmemStore && earlier.start.has_agent_of(later.start);
  }

  // A warp's agent is even. The next one counts what a proxy fence has covered.
  std::optional<Cause> conflict(Memory memory, History::Entry const& entry, Use use) const {
    Access const &earlier = *entry.access, &later = *current.access;
    if (&earlier == &later || !(writes(entry.use) || writes(use))) return {};
    if (earlier.instruction->is_strong && later.instruction->is_strong) return {};
    if (!is_ordered(entry)) return Cause::kUnordered;
    bool const changes_proxy = memory == Memory::kShared && use == Use::kRead &&
                               earlier.unit == Unit::kWarp && later.unit >= Unit::kBulkLoad;
    Stamp const fenced{earlier.start.cluster, earlier.start.agent + 1, earlier.start.time};
    if (changes_proxy && !current.clock->covers(fenced)) return Cause::kUnfenced;
    return {};
  }

  // Whether a later check against the current access makes one against the entry needless.
  bool replaces(History::Entry const& entry, Use use) const {
    Access const &earlier = *entry.access, &later = *current.access;
    if (writes(use) && !later.instruction->is_strong) return true;
    return entry.use == use && earlier.instruction == later.instruction &&
           earlier.start.has_agent_of(later.start) && earlier.end.has_agent_of(later.end);
  }

  [[gnu::noinline]] void derive(Shadow const& shadow, Word cell, History& history, Bytes bytes,
                                Use use) {
    if (!history.bytes) derived_.push_back(&history);
    history.bytes = bytes, history.use = use, history.next = &history;
    history.conflicts.clear();
    History::Entry ours{current.access, use, bytes};
    for (auto const& entry : history.entries) {
      if (entry.access != ours.access || entry.use != use) continue;
      if (!(bytes & ~entry.bytes)) return;
      ours.bytes |= entry.bytes;
    }
    auto& entries = (history.next = new_history())->entries;
    entries.reserve(history.entries.size() + 1);
    auto const note = [&](Cause cause, History::Entry const& entry, Bytes common, Word serial) {
      int const race = report(cause, shadow, cell * kCell + __builtin_ctz(common), entry, ours);
      history.conflicts.push_back({race, serial, common});
    };
    Bytes unwritten = use == Use::kRead || use == Use::kUpdate ? bytes : 0;
    for (auto const& entry : history.entries) {
      if (writes(entry.use)) unwritten &= ~entry.bytes;
      Bytes const common = entry.bytes & bytes;
      if (auto const cause = common ? conflict(shadow.memory, entry, use) : std::nullopt)
        note(*cause, entry, common, (writes(entry.use) ? ours : entry).access->serial);
      if (Bytes const left = entry.bytes & ~(replaces(entry, use) ? ours.bytes : 0))
        entries.push_back({entry.access, entry.use, left});
    }
    if (unwritten && (shadow.memory != Memory::kGlobal || shadow.is_written))
      note(Cause::kUnwritten, {}, unwritten, ours.access->serial);
    if (entries.size() >= kMostEntries) entries.erase(entries.begin() + kCell);
    entries.push_back(std::move(ours));
  }

  [[gnu::noinline]] void suspect(Shadow const& shadow, Word cell, History::Conflict conflict) {
    if (shadow.is_written && races[conflict.race].cause == Cause::kUnwritten) {
      each(conflict.bytes,
           [&](int i) { conflict.bytes ^= shadow.is_written[cell * kCell + i] << i; });
    }
    if (conflict.bytes && suspects.size() < kMostSuspects)
      suspects.push_back({conflict.serial, cell, shadow.number, conflict.race, conflict.bytes});
  }

  Instruction const* signal_after(History::Entry const& earlier, Memory memory) const {
    for (auto const& [source, signal] : relaxed_signals) {
      bool const is_seen =
          signal.seen ? current.clock->covers(*signal.seen) : memory == Memory::kGlobal;
      if (is_seen && earlier.access->has_ended(signal.known, earlier.use) &&
          !(signal.released && earlier.access->has_ended(*signal.released, earlier.use)))
        return std::get<Instruction const*>(source);
    }
    return nullptr;
  }

  Spoiler* spoiler_;
  Ref<Access> last_;                   // that has touched memory
  std::vector<Ref<History>> derived_;  // for that access
  std::map<std::tuple<Cause, Instruction const*, Instruction const*>, int> indices_;
};

}  // namespace simulator
