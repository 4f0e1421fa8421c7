// Scalar instructions on integers, bits and predicates.
#pragma once

#include "formats.h"
#include "lanes.h"

namespace simulator {

// A row's decoder from an expression. `type` extends a register's bits to a whole word.
#define INTEGERS(count, parameters, ...)                                                          \
  [](Instruction const& instruction) {                                                            \
    return lanewise<count>(instruction, [type = Integer(instruction.type())] parameters -> Word { \
      (void)type;                                                                                 \
      return __VA_ARGS__;                                                                         \
    });                                                                                           \
  }
#define UNARY(...) INTEGERS(1, (Word a), __VA_ARGS__)
#define BINARY(...) INTEGERS(2, (Word a, Word b), __VA_ARGS__)
#define TERNARY(...) INTEGERS(3, (Word a, Word b, Word c), __VA_ARGS__)

inline Word high_half(Integer type, Word a, Word b) {
  return (unsigned __int128)(type.value(a)) * (unsigned __int128)(type.value(b)) >> type.bits;
}

// The ISA leaves a division by zero to the machine, and it does not trap.
inline Word divide(Integer type, Word a, Word b) {
  return type(b) ? Word(type.value(a) / type.value(b)) : ~Word(0);
}

inline Word shift_right(Integer type, Word a, uint32_t by) {
  return type.sign ? int64_t(type(a)) >> std::min(by, 63u) : by < 64 ? type(a) >> by : 0;
}

inline Word extract(Integer type, Word a, uint8_t first, uint8_t count) {
  return count ? Integer(std::min<int>(count, 64), type.sign)(shift_right(type, a, first)) : 0;
}

inline Word insert(Word part, Word whole, uint8_t first, uint8_t count) {
  return first < 64 ? (whole & ~(low_bits(count) << first)) | field(part, 0, count) << first
                    : whole;
}

inline Word joined(uint32_t low, uint32_t high) { return Word(high) << 32 | low; }

inline Word permute(Word bytes, Word selectors) {
  Word result = 0;
  for (int i = 0; i < 4; ++i) {
    int8_t const byte = bytes >> 8 * field(selectors, 4 * i, 3);
    result |= Word(uint8_t(field(selectors, 4 * i + 3, 1) ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

inline Word look_up(Word a, Word b, Word c, Word table) {
  Word result = 0;
  each(table & 0xff,
       [&](int row) { result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c); });
  return result;
}

inline int width(Word x) { return x ? 64 - __builtin_clzll(x) : 0; }

// It also packs a vector into a register, and unpacks one.
inline Action move(Instruction const& instruction) {
  Operand const to = instruction.operand(0), from = instruction.operand(1);
  int const bits = Integer(instruction.type()).bits / std::max(to.size(), from.size());
  if (to.size() == 1 && from.size() == 1) return lanewise<1>(instruction, [](Word a) { return a; });
  return [=](Warp& warp) {
    Register words[2] = {};  // of up to 128 bits
    Word const mask = low_bits(from.size() == 1 ? 64 : bits);
    for (size_t i = 0, at = 0; i < from.size(); ++i, at += bits) {
      Register const& part = warp[from[i]];
      for (int lane = 0; lane < kLanes; ++lane)
        words[at / 64][lane] |= (part[lane] & mask) << at % 64;
    }
    for (size_t i = 0, at = 0; i < to.size(); ++i, at += bits) {
      each(warp.active, [&part = warp[to[i]], &word = words[at / 64], at](int lane) {
        part[lane] = word[lane] >> at % 64;
      });
    }
  };
}

inline std::string const kIntegers = " s16|s32|s64|u16|u32|u64", kBits = " b16|b32|b64";
inline std::string const kAnyWidth = kIntegers + "|b16|b32|b64|f32|f64";

inline Word reversed(Word bits) {
  Word result = 0;
  for (int i = 0; i < 64; ++i) result = result << 1 | (bits >> i & 1);
  return result;
}

inline Action dot_bytes(Instruction const& instruction) {
  Integer const x(8, instruction.types()[0] == "s32"), y(8, instruction.types()[1] == "s32");
  return lanewise<3>(instruction, [=](Word a, Word b, Word sum) {
    for (int i = 0; i < 32; i += 8) sum += x(a >> i) * y(b >> i);
    return sum;
  });
}

inline Action on_two_halves(Instruction const& instruction) {
  auto const one = [type = Integer(instruction.type()), adds = instruction.has("add"),
                    is_least = instruction.has("min")](Word a, Word b) {
    return (adds ? a + b : type.less(a, b) == is_least ? a : b) & type.mask;
  };
  return lanewise<2>(instruction,
                     [=](Word a, Word b) { return one(a, b) | one(a >> 16, b >> 16) << 16; });
}

inline Rows const kIntegerRows = {
    {"mov" + kAnyWidth + "|pred|b128", move},
    {"selp" + kAnyWidth, TERNARY(c & 1 ? a : b)},
    {"add" + kIntegers, BINARY(a + b)},
    {"sub" + kIntegers, BINARY(a - b)},
    {"mul lo" + kIntegers, BINARY(a * b)},
    {"mul hi" + kIntegers, BINARY(high_half(type, a, b))},
    {"mul wide" + kIntegers, BINARY(type(a) * type(b))},
    {"mad lo" + kIntegers, TERNARY(a * b + c)},
    {"mad hi" + kIntegers, TERNARY(high_half(type, a, b) + c)},
    {"mad wide" + kIntegers, TERNARY(type(a) * type(b) + c)},
    {"dp4a s32|u32 s32|u32", dot_bytes},
    {"div" + kIntegers, BINARY(divide(type, a, b))},
    {"rem" + kIntegers, BINARY(a - divide(type, a, b) * b)},
    {"neg" + kIntegers, UNARY(-a)},
    {"abs" + kIntegers, UNARY(type.less(a, 0) ? -a : a)},
    {"min" + kIntegers, BINARY(type.less(a, b) ? a : b)},
    {"max" + kIntegers, BINARY(type.less(a, b) ? b : a)},
    {"add|min|max s16x2|u16x2", on_two_halves},
    {"and" + kBits + "|pred", BINARY(a & b)},
    {"or" + kBits + "|pred", BINARY(a | b)},
    {"xor" + kBits + "|pred", BINARY(a ^ b)},
    {"not" + kBits + "|pred", UNARY(~a)},
    {"lop3 b32", INTEGERS(4, (Word a, Word b, Word c, Word table), look_up(a, b, c, table))},
    {"shl" + kBits, BINARY(uint32_t(b) < 64 ? a << uint32_t(b) : 0)},
    {"shr" + kIntegers + "|b16|b32|b64", BINARY(shift_right(type, a, b))},
    {"shf l wrap b32", TERNARY(joined(a, b) << (c & 31) >> 32)},
    {"shf r wrap b32", TERNARY(joined(a, b) >> (c & 31))},
    {"bfe" + kIntegers, TERNARY(extract(type, a, b, c))},
    {"bfi" + kBits,
     INTEGERS(4, (Word a, Word b, Word first, Word count), insert(a, b, first, count))},
    {"prmt b32", TERNARY(permute(joined(a, b), c))},
    {"popc" + kBits, UNARY(__builtin_popcountll(type(a)))},
    {"clz" + kBits, UNARY(type.bits - width(type(a)))},
    {"brev" + kBits, UNARY(reversed(a) >> (64 - type.bits))},
    {"bfind shiftamt u32|u64", UNARY(type(a) ? type.bits - width(type(a)) : ~uint32_t(0))},
};

}  // namespace simulator
