// A tracked launch: which of its races matter, and their words.
//
// Sound kernels read what they then discard: a stage past the last, or the rows beyond an edge. So
// the launch is replayed under the same schedule, with other values in just the bytes that raced.
// A race counts if the output changes.
#pragma once

#include <set>

#include "schedule.h"

namespace simulator {

using RaceWords = std::array<std::string, 7>;  // as in a RaceReport

// Races of one kind differ only in their places, as the copies of an unrolled loop do.
inline int kind_of(Race const& race) {
  int const kind = int(race.cause) << 4 | int(race.memory);
  auto const side = [](History::Entry const& it) {
    return it.access ? int(it.access->unit) << 4 | int(it.use) : 0;
  };
  auto const [low, high] = std::minmax({side(race.earlier), side(race.later)});
  return kind << 16 | high << 8 | low;
}

inline std::string role_of(History::Entry const& entry) {
  Instruction const& it = *entry.access->instruction;
  if (it.has("ret|exit")) return "exit";
  if (it.has("*_wait")) return "wait";
  if (entry.use == Use::kConsult && it.has("arrive|commit|*_tx") && !it.has("bulk"))
    return "arrival";
  if (it.has("dealloc")) return "free";
  return writes(entry.use) ? "write" : "read";
}

inline std::string name_of(Access const& access) {
  return text(name_of(access.block), ", warp ", access.warp, ", at ", access.instruction->line);
}

// What tells that an asynchronous access has ended.
inline std::string ending_of(History::Entry const& entry) {
  switch (entry.access->unit) {
    case Unit::kWarp: return "";
    case Unit::kCopy: return "cp.async.wait_group";
    case Unit::kTmemLoad: return "tcgen05.wait::ld";
    case Unit::kTmemStore: return "tcgen05.wait::st";
    case Unit::kBulkLoad:
      if (entry.use == Use::kConsult) return "cp.async.bulk.wait_group, or a wait on its mbarrier";
      return text("a wait on the mbarrier at shared byte ", entry.access->mbarrier);
    case Unit::kBulkStore:
      return writes(entry.use) ? "cp.async.bulk.wait_group without .read"
                               : "cp.async.bulk.wait_group";
    case Unit::kWgmma: return "wgmma.wait_group";
    default: return "a wait on the mbarrier of a tcgen05.commit";
  }
}

inline std::string missing_order(Race const& race) {
  std::string const first = role_of(race.earlier), second = role_of(race.later);
  if (race.cause == Cause::kUnfenced)
    return "fence.proxy.async, after the write and before the read starts";
  if (race.signal) return text("a fence that releases the ", first, ", before ", race.signal->line);
  if (race.is_only_unawaited)
    return text(ending_of(race.earlier), ", after the ", first, " and before what lets the ",
                second, " start");
  std::string order = race.cause == Cause::kExited
                          ? "a wait before the exit, such as the cluster's barrier"
                      : race.earlier.access->start.cluster != race.later.access->start.cluster
                          ? "a flag between them, released and acquired at the scope of the GPU"
                          : "a barrier between them, or an mbarrier's arrival and wait";
  std::set<std::string> endings;
  for (auto const& entry : {race.earlier, race.later}) {
    if (std::string const ending = ending_of(entry); !ending.empty())
      endings.insert(text("\nthe ", role_of(entry), " is known to have ended only after ", ending));
  }
  for (auto const& ending : endings) order += ending;
  return order;
}

inline RaceWords words_of(Race const& race) {
  std::string const second = role_of(race.later), later = name_of(*race.later.access);
  if (race.cause == Cause::kUnwritten)
    return {"a read of what nobody has written", race.where, "", "", "read", later, ""};
  std::string const first = role_of(race.earlier);
  std::string const headline =
      race.cause == Cause::kUnfenced       ? "the async proxy reads a write that is not fenced"
      : race.cause == Cause::kExited       ? "a block may exit while another uses its shared memory"
      : race.cause == Cause::kEarlyArrival ? "an arrival may count toward the phase before its own"
      : race.cause == Cause::kEarlyWait    ? "a wait may take an older phase for its own"
      : race.cause == Cause::kLateWait     ? "a wait may miss its phase, as the next can end first"
                                           : text("nothing orders the ", first, " and the ",
                                                  first == second ? "other " : "", second);
  return {headline, race.where,         first, name_of(*race.earlier.access), second,
          later,    missing_order(race)};
}

using Findings = std::vector<std::pair<int, RaceWords>>;  // each with its kind

class TrackedLaunch {
 public:
  TrackedLaunch(Program& program, Job const& job) : program_(program), job_(job) {
    for (int i = 0; i < job.buffer_count; ++i) {
      if (job.buffers[i].is_written) originals_[i] = contents_of(job.buffers[i]);
    }
    for (bool is_whole = false; !is_whole;) {
      try {
        ending = launch(program, job, &tracker_.emplace(nullptr), &originals_, &is_written_);
        is_whole = true;
      } catch (Restart) {
        put(originals_);
      }
    }
  }

  // One of each new kind, so that a known race hides no other. Memory stays as the launch left it.
  Findings races() {
    std::vector<Race> const& all = tracker_->races;
    std::map<int, std::vector<int>> kinds;
    std::vector<int> doubtful;
    std::set<int> suspected;
    for (Suspect const& suspect : tracker_->suspects) suspected.insert(suspect.race);
    for (int i = 0; i < int(all.size()); ++i) {
      if (!suspected.count(i) && !all[i].is_certain) continue;
      // A free changes no byte, so a replay would have nothing to spoil.
      if (writes(all[i].earlier.use) && role_of(all[i].later) == "free") continue;
      int const kind = kind_of(told_as(all[i]));
      if (std::count(job_.known_kinds, job_.known_kinds + job_.known_count, kind)) continue;
      if (kind == kind_of(all[i])) kinds[kind].push_back(i);
      if (!all[i].is_certain) doubtful.push_back(i);
    }
    if (!doubtful.empty()) results_ = contents();
    bool const any_matters = !doubtful.empty() && matter(doubtful);
    std::vector<int> found;
    for (auto& [kind, races] : kinds) {
      if (all[races[0]].is_certain || (any_matters && (matter({races[0]}) || matter(races))))
        found.push_back(culprit(races));
    }
    if (any_matters && found.empty()) found.push_back(culprit(doubtful));
    if (!doubtful.empty()) put(originals_), put(results_);
    for (auto const& [index, bytes] : is_written_)
      std::copy(bytes.begin(), bytes.end(), job_.buffers[index].is_written);
    std::sort(found.begin(), found.end());  // the earliest first
    Findings words;
    for (int index : found) words.emplace_back(kind_of(all[index]), words_of(all[index]));
    return words;
  }

  Ending ending;

 private:
  Images contents() const {
    Images images;
    for (auto const& [index, bytes] : originals_) images[index] = contents_of(job_.buffers[index]);
    return images;
  }

  void put(Images const& images) const {
    for (auto const& [index, bytes] : images)
      std::copy(bytes.begin(), bytes.end(), reinterpret_cast<uint8_t*>(job_.buffers[index].start));
  }

  bool matter(std::vector<int> const& races) {
    auto const [answer, is_new] = answers_.try_emplace(races);
    return is_new ? answer->second = replay_differs(races) : answer->second;
  }

  // A workspace may hold sums that are discarded later. It counts only where it is all the output.
  bool replay_differs(std::vector<int> const& races) {
    Spoiler spoiler;
    for (Suspect const& suspect : tracker_->suspects) {
      if (std::binary_search(races.begin(), races.end(), suspect.race)) spoiler.add(suspect);
    }
    put(originals_);
    Tracker replay(&spoiler);
    try {
      if (launch(program_, job_, &replay, &originals_).fault != ending.fault) return true;
    } catch (Restart) {
      return true;
    }
    Images const now = contents();
    return now.size() != results_.size() ||
           std::any_of(now.begin(), now.end(), [&](auto const& it) {
             bool const counts = !job_.buffers[it.first].is_written || now.size() == 1;
             return counts && it.second != results_.at(it.first);
           });
  }

  int culprit(std::vector<int> races) {
    if (tracker_->races[races[0]].is_certain || matter({races[0]})) return races[0];
    while (races.size() > 1 && !tracker_->races[races[0]].is_certain) {
      std::vector<int> const first(races.begin(), races.begin() + races.size() / 2);
      races = matter(first) ? first : std::vector(races.begin() + first.size(), races.end());
    }
    return races[0];
  }

  // A read that has only come before its write is told of as that race.
  Race const& told_as(Race const& race) const {
    if (race.cause != Cause::kUnwritten) return race;
    for (Race const& it : tracker_->races) {
      if (it.cause == Cause::kUnordered &&
          it.earlier.access->instruction == race.later.access->instruction)
        return it;
    }
    return race;
  }

  Program& program_;
  Job const& job_;
  Images originals_, results_;  // of the buffers that it writes
  Images is_written_;
  std::map<std::vector<int>, bool> answers_;  // of replays
  std::optional<Tracker> tracker_;
};

}  // namespace simulator
