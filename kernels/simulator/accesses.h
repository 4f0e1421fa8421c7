// Loads, stores and atomics. Memory is sequentially consistent here: fences matter only to races.
#pragma once

#include "floats.h"
#include "memory.h"

namespace simulator {

// After a read that may be part of a spin, the others get their turns.
inline void poll(Warp& warp) {
  warp.path->has_yielded = warp.has_polled = true;
  note_wait(warp, [] { return "a value in memory that nobody writes"; });
}

// A .b128 register is a vector of two words.
inline Integer element_of(Instruction const& instruction) {
  return Integer(instruction.has("b128") ? "b64" : instruction.type());
}

inline void copy_element(void* to, void const* from, int bytes) {
  bytes == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, bytes);  // the first is inlined
}

inline Word read_element(void const* from, int bytes) {
  switch (bytes) {
    case 1: return *static_cast<uint8_t const*>(from);
    case 2: return *static_cast<uint16_t const*>(from);
    case 4: return *static_cast<uint32_t const*>(from);
    default: return *static_cast<Word const*>(from);
  }
}

inline Action load(Instruction const& instruction) {
  Integer const type = element_of(instruction);
  bool const may_spin = instruction.has("volatile|relaxed|acquire");
  return [=, space = space_of(instruction), results = instruction.operand(0),
          address = Address(instruction, 1), bytes = type.bits / 8,
          flag = Flag(instruction)](Warp& warp) {
    uint8_t* places[kLanes];
    each(warp.active, [&](int lane) {
      auto from = places[lane] =
          locate(warp, lane, space, address(warp, lane), bytes * results.size(), Use::kRead);
      for (Slot result : results)
        warp[result][lane] = type(read_element(std::exchange(from, from + bytes), bytes));
    });
    flag(warp, places);
    if (may_spin) poll(warp);
  };
}

// A spin may hand what it has read to the other warps. That is no progress if the value is old.
inline Action store(Instruction const& instruction) {
  return [space = space_of(instruction), address = Address(instruction, 0),
          values = instruction.operand(1), bytes = element_of(instruction).bits / 8,
          flag = Flag(instruction)](Warp& warp) {
    uint8_t* places[kLanes];
    bool is_idle = std::exchange(warp.has_polled, false);
    each(warp.active, [&](int lane) {
      auto to = places[lane] =
          locate(warp, lane, space, address(warp, lane), bytes * values.size(), Use::kWrite);
      for (Slot value : values) {
        is_idle = is_idle && !std::memcmp(to, &warp[value][lane], bytes);
        copy_element(std::exchange(to, to + bytes), &warp[value][lane], bytes);
      }
    });
    flag(warp, places);
    warp.grid.changes += space != Space::kLocal && !is_idle;
  };
}

inline std::string const kAtomics = "add|inc|min|max|and|or|xor|exch|cas";

// From the value in memory and the instruction's one or two, the new value.
inline std::function<Word(Word, Word, Word)> atomic_operation(Instruction const& instruction) {
#define ATOMIC(...) \
  [=](Word old, Word a, [[maybe_unused]] Word b) -> Word { return (void)old, __VA_ARGS__; }
  if (instruction.has("f64")) return ATOMIC(bits_of(bit_cast<double>(old) + bit_cast<double>(a)));
  if (instruction.has("f32")) {
    auto const flush = [is_kept = instruction.has("shared*")](float x) {
      return is_kept ? x : flush_subnormal(x);
    };
    return ATOMIC(bits_of(flush(flush(bit_cast<float>(old)) + flush(bit_cast<float>(a)))));
  }
  if (instruction.has("noftz")) {
    auto const add = [type = format_of(instruction.type())](Word x, Word y) {
      return encode(type, decode(type, x) + decode(type, y));
    };
    return ATOMIC(add(old, a) | add(old >> 16, a >> 16) << 16);
  }
  Integer const type(instruction.type());
  if (instruction.has("add")) return ATOMIC(old + a);
  if (instruction.has("inc")) return ATOMIC(type.less(old, a) ? old + 1 : 0);
  if (instruction.has("min")) return ATOMIC(type.less(old, a) ? old : a);
  if (instruction.has("max")) return ATOMIC(type.less(old, a) ? a : old);
  if (instruction.has("and")) return ATOMIC(old & a);
  if (instruction.has("or")) return ATOMIC(old | a);
  if (instruction.has("xor")) return ATOMIC(old ^ a);
  if (instruction.has("exch")) return ATOMIC(a);
  return ATOMIC(type(old) == type(a) ? b : old);
}

// atom, and red, which is atom without a result. Each element of a vector is atomic by itself.
inline Action atomic(Instruction const& instruction) {
  bool const has_result = instruction.has("atom");
  Operand const a = instruction.operand(has_result + 1);
  Operand const results = has_result ? instruction.operand(0, a.size()) : Operand();
  Operand const b = instruction.has("cas") ? instruction.operand(3, a.size()) : a;
  int const bytes = Integer(instruction.type()).bits / 8 << is_pair(instruction.type());
  return [=, space = space_of(instruction), address = Address(instruction, has_result),
          operation = atomic_operation(instruction), flag = Flag(instruction)](Warp& warp) {
    uint8_t* places[kLanes];
    each(warp.active, [&](int lane) {
      auto place = places[lane] =
          locate(warp, lane, space, address(warp, lane), bytes * a.size(), Use::kUpdate);
      for (size_t i = 0; i < a.size(); ++i, place += bytes) {
        Word const old = read_element(place, bytes);
        Word const value = field(operation(old, warp[a[i]][lane], warp[b[i]][lane]), 0, 8 * bytes);
        copy_element(place, &value, bytes);
        if (has_result) warp[results[i]][lane] = old;
        value == old ? poll(warp) : void(++warp.grid.changes);
      }
    });
    flag(warp, places);
  };
}

// redux.sync: each lane gets the sum, or the like, of the values of those that it names.
inline Action reduce_lanes(Instruction const& instruction) {
  auto operation = atomic_operation(instruction);
  if (instruction.has("f32")) {
    operation = [two = extreme(instruction)](Word x, Word y, Word) {
      return bits_of(two(bit_cast<float>(x), bit_cast<float>(y)));
    };
  }
  Slot const result = instruction.slot(0), value = instruction.slot(1);
  return among_members(instruction, [=, members = instruction.slot(2),
                                     adds = instruction.has("add|xor")](Warp& warp) {
    Register const values = warp[value];
    each(warp.active, [&](int lane) {
      Word total = adds ? 0 : values[lane];  // the others may take a value twice
      each(warp[members][lane] & warp.active,
           [&](int other) { total = operation(total, values[other], 0); });
      warp[result][lane] = total;
    });
  });
}

inline Action convert_address(Instruction const& instruction) {
  Word const window = window_of(space_of(instruction));
  if (!window) return lanewise<1>(instruction, [](Word a) { return a; });
  return lanewise<1>(
      instruction, [by = instruction.has("to") ? 0 : window](Word a) { return by | uint32_t(a); });
}

inline std::string const kOrdering =
    " weak|volatile|relaxed|acquire|release|acq_rel? cta|cluster|gpu|sys?";
inline std::string const kAccess = " " + kSpaces + "?" + kOrdering + " L1::*? L2::*? L2::*?";
inline std::string const kElements = " v[248]? [bsu]8|[bsu]16|[bsuf]32|[bsuf]64|b128";

inline Rows const kAccessRows = {
    {"ld nc? c[agsv]|lu?" + kAccess + kElements, load},
    {"st w[bt]|c[gs]?" + kAccess + kElements, store},
    {"atom|red " + kAtomics + kAccess + " [bsu]16|[bsu]32|[bsu]64", atomic},
    {"atom|red add" + kAccess + " v[24]? f32|f64", atomic},
    {"atom|red add noftz v[248]?" + kAccess + kHalves, atomic},
    {"redux sync add|min|max|and|or|xor [bsu]32", reduce_lanes},
    {"redux sync min|max abs? NaN? f32", reduce_lanes},
    {"cvta to? " + kSpaces + " u64", convert_address},
    // The front end's instruction for the address of a shared variable, from its offset.
    {"%shared",
     [](Instruction const& it) -> Action {
       return [result = it.slot(0), offset = it.slot(1)](Warp& warp) {
         Word const address = warp.block.rank << kRankShift | warp.uniform(offset);
         each(warp.active, [&](int lane) { warp[result][lane] = address; });
       };
     }},
    {"prefetch " + kSpaces + "|const? L1|L2|L2::*|tensormap", no_effect},
    {"createpolicy fractional L2::* L2::*? b64", no_effect},  // only hints take its result
    {"%nothing", no_effect},  // the front end's, in place of a load whose result nothing reads
    {"membar cta|gl|sys", fence},
    {"fence sc?" + kOrdering + " mbarrier_init|sync_restrict::shared::*?", fence},
    {"fence proxy async " + kSpaces + "?", proxy_fence},
};

}  // namespace simulator
