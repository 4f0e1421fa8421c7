// Vector clocks: what a warp, a barrier or a flag knows to have happened.
//
// An agent is something that counts: a warp's accesses, one kind of its asynchronous work, or an
// mbarrier's phases. Each cluster numbers its own, and few clocks ever hear of another cluster.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace simulator {

// A moment of an agent. The default one never comes.
struct Stamp {
  bool has_agent_of(Stamp other) const { return cluster == other.cluster && agent == other.agent; }
  uint32_t cluster = 0, agent = 0, time = UINT32_MAX;
};

struct Clock {
  using Times = std::vector<uint32_t>;  // by agent, with zeros after the last
  using Others = std::map<uint32_t, std::shared_ptr<Times const>>;

  bool covers(Stamp stamp) const {
    Times const* known = &times;
    if (stamp.cluster != cluster) {
      if (!others || !others->count(stamp.cluster)) return false;
      known = others->at(stamp.cluster).get();
    }
    return stamp.time <= (stamp.agent < known->size() ? (*known)[stamp.agent] : 0);
  }

  // The stamp is one of its own cluster's.
  void raise(Stamp stamp) {
    if (stamp.agent >= times.size()) times.resize(stamp.agent + 1);
    times[stamp.agent] = std::max(times[stamp.agent], stamp.time);
  }

  void join(Clock const& other) {
    if (other.cluster == cluster)
      raise(times, other.times);
    else if (!other.times.empty())
      hear(other.cluster, std::make_shared<Times>(other.times));
    if (!other.others || other.others == others) return;
    for (auto const& [number, theirs] : *other.others) hear(number, theirs);
    if (others && *others == *other.others) others = other.others;  // the next join is then quick
  }

  uint32_t cluster = 0;  // they count from 1, and a flag that all can see has 0
  Times times = {};
  std::shared_ptr<Others const> others = {};

 private:
  static void raise(Times& ours, Times const& theirs) {
    if (ours.size() < theirs.size()) ours.resize(theirs.size());
    std::transform(theirs.begin(), theirs.end(), ours.begin(), ours.begin(),
                   [](uint32_t x, uint32_t y) { return std::max(x, y); });
  }

  void hear(uint32_t number, std::shared_ptr<Times const> theirs) {
    if (number == cluster) return raise(times, *theirs);
    if (others && others->count(number)) {
      auto const& ours = others->at(number);
      if (ours == theirs) return;
      Times both = *ours;
      raise(both, *theirs);
      if (both == *ours) return;
      if (both != *theirs) theirs = std::make_shared<Times>(std::move(both));
    }
    // Other clocks may share the map, and a join of many clusters is to copy it only once.
    if (others.use_count() != 1) others = std::make_shared<Others>(others ? *others : Others());
    const_cast<Others&>(*others)[number] = std::move(theirs);
  }
};

using Snapshot = std::shared_ptr<Clock const>;

// An agent that gets its number when it is first used, so that clocks stay short.
struct Counter {
  uint32_t agent = 0, time = 0;
};

}  // namespace simulator
