// In a replay, gives other values to the bytes that have raced.
//
// A read finds other bytes, which are put back after it. A write leaves other bytes, where it has
// changed them at all.
#pragma once

#include "shadow.h"

namespace simulator {

// Bytes of a cell that an access of a race has used.
struct Suspect {
  Word serial, cell;
  uint32_t shadow;
  int race;
  Bytes bytes;
};

class Spoiler {
 public:
  void add(Suspect const& it) { cells_[it.serial][{it.shadow, it.cell}] |= it.bytes; }

  void turn_to(Access const& access) {
    auto const found = cells_.find(access.serial);
    current_ = found == cells_.end() ? nullptr : &found->second;
  }

  bool is_idle() const { return !current_; }  // the current access has no suspects

  // Before the current access uses those bytes.
  void spoil(Shadow const& shadow, Word cell, Bytes bytes, Use use) {
    auto const found = current_->find({shadow.number, cell});
    if (found == current_->end()) return;
    each(found->second & bytes, [&](int i) {
      uint8_t* const byte = shadow.start + cell * kCell + i;
      spoiled_.push_back({byte, *byte, use != Use::kWrite});
      if (use != Use::kWrite) *byte = other_than(*byte);
    });
    taken_.emplace_back(&found->second, found->second & bytes);
    found->second &= ~bytes;
  }

  // After it has.
  void finish() {
    for (auto const [byte, before, is_read] : spoiled_) {
      if (is_read && *byte == other_than(before)) *byte = before;
      if (!is_read && *byte != before) *byte = other_than(*byte);
    }
    for (auto const& [left, taken] : taken_) *left |= taken;  // another lane may use them too
    spoiled_.clear(), taken_.clear();
  }

 private:
  using Cells = std::map<std::pair<uint32_t, Word>, Bytes>;  // by shadow and cell
  struct Spoiled {
    uint8_t *byte, before;
    bool is_read;
  };

  static uint8_t other_than(uint8_t byte) { return byte == 0xff ? 0 : 0xff; }

  std::map<Word, Cells> cells_;  // by serial
  Cells* current_ = nullptr;
  std::vector<Spoiled> spoiled_;
  std::vector<std::pair<Bytes*, Bytes>> taken_;  // from `current_`, so that none is spoiled twice
};

}  // namespace simulator
