// A kernel's instructions, and how a row of the table claims one.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "bits.h"
#include "faults.h"

namespace simulator {

constexpr int kLanes = 32;
using Mask = uint32_t;  // a bit for each lane
constexpr Mask kAllLanes = ~Mask(0);

struct alignas(64) Register {
  Word& operator[](int lane) { return lanes[lane]; }
  Word operator[](int lane) const { return lanes[lane]; }
  Word lanes[kLanes];
};

// One of the warp's registers, or if negative, the complement of a constant's index.
using Slot = int32_t;
// One slot; several for a vector or for `a|b`; for an address its base, its offset and any more.
using Operand = std::vector<Slot>;

struct Warp;
using Action = std::function<void(Warp&)>;

inline std::vector<std::string> split(std::string const& joined, char separator) {
  std::vector<std::string> parts;
  std::istringstream in(joined);
  for (std::string part; std::getline(in, part, separator);) parts.push_back(part);
  return parts;
}

// `choices` are globs, with | between them.
inline bool is_among(std::string const& word, std::string const& choices) {
  for (size_t start = 0, end; start <= choices.size(); start = end + 1) {
    end = std::min(choices.find('|', start), choices.size());
    if (fnmatch(choices.substr(start, end - start).c_str(), word.c_str(), 0) == 0) return true;
  }
  return false;
}

struct Instruction {
  // The words of the opcode that are among `choices`, in their order.
  std::vector<std::string> all(std::string const& choices) const {
    std::vector<std::string> found;
    for (auto const& word : words) {
      if (is_among(word, choices)) found.push_back(word);
    }
    return found;
  }
  std::string first(std::string const& choices) const {
    auto const found = all(choices);
    return found.empty() ? "" : found[0];
  }
  bool has(std::string const& choices) const { return !all(choices).empty(); }
  std::vector<std::string> types() const {
    return all("pred|[bsuf][0-9]*|[bt]f[0-9]*|e?m?*|ue?m?*");
  }
  std::string type() const { return types().at(0); }

  Operand const& operand(size_t index, size_t size = 0) const {
    if (index >= operands.size() || (size && operands[index].size() != size)) unknown_operands();
    return operands[index];
  }
  Slot slot(size_t index) const { return operand(index, 1)[0]; }
  void expect_operands(size_t count) const {
    if (operands.size() != count) unknown_operands();
  }
  [[noreturn]] void unknown_operands() const { not_simulated(opcode, " with such operands"); }

  std::string opcode;
  std::vector<std::string> words;  // the opcode, split at its dots
  std::vector<Operand> operands;
  std::string line;  // of the source and of the PTX, with their numbers
  Slot guard = 0;
  int guard_value = -1;  // what the guard must be in a lane that executes it; -1 if there is none
  bool is_aligned = false;  // the warp's lanes execute it together
  bool is_strong = false;   // atomic, volatile or the like: it does not race with others that are
  Action action = {};
};

struct Row {
  // The opcode's words, with spaces between them. Each lists its choices, and ends in ? if it may
  // be left out. They may come in any order after the first, as they do in PTX.
  std::string syntax;
  // Runs once for each instruction. It may find that the instruction is not simulated after all.
  Action (*decode)(Instruction const&);

  bool matches(std::vector<std::string> const& words) const {
    if (!is_among(words[0], syntax.substr(0, syntax.find(' ')))) return false;
    auto places = split(syntax, ' ');
    auto const is_optional = [](std::string const& place) { return place.back() == '?'; };
    for (auto const& word : words) {
      auto const place = std::find_if(places.begin(), places.end(), [&](auto const& each) {
        return is_among(word, each.substr(0, each.size() - is_optional(each)));
      });
      if (place == places.end()) return false;
      places.erase(place);
    }
    return std::all_of(places.begin(), places.end(), is_optional);
  }
};

using Rows = std::vector<Row>;

inline Action no_effect(Instruction const&) {
  return [](Warp&) {};
}

struct Program {
  std::vector<Instruction> instructions;
  std::vector<Register> constants;
  int registers;
};

}  // namespace simulator
