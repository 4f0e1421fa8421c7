// setp, on integers and floating-point numbers.
#pragma once

#include <map>

#include "formats.h"
#include "integers.h"

namespace simulator {

enum Order { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

// The orders for which the comparison holds. A name that ends in u adds the unordered.
inline int orders_of(std::string const& name) {
  static std::map<std::string, int> const orders = {
      {"eq", kEqual},   {"ne", kLess | kGreater},  {"lt", kLess},       {"le", kLess | kEqual},
      {"gt", kGreater}, {"ge", kGreater | kEqual}, {"nan", kUnordered}, {"num", kUnordered - 1}};
  return name.back() == 'u' ? orders.at(name.substr(0, 2)) | kUnordered : orders.at(name);
}

inline std::string const kOrdered = "eq|ne|lt|le|gt|ge";
inline std::string const kComparisons = kOrdered + "|equ|neu|ltu|leu|gtu|geu|num|nan";

// `order` gives the `Order` of two registers. The result may be combined with a third.
template <class Compare>
Action set_predicate(Instruction const& instruction, Compare order) {
  auto const holds = [=, orders = orders_of(instruction.first(kComparisons))](Word a, Word b) {
    return Word((order(a, b) & orders) != 0);
  };
  if (is_pair(instruction.type())) {
    instruction.expect_operands(3);
    return [=, results = instruction.operand(0, 2), a = instruction.slot(1),
            b = instruction.slot(2)](Warp& warp) {
      each(warp.active, [&](int lane) {
        for (int i : {0, 1})
          warp[results[i]][lane] = holds(warp[a][lane] >> 16 * i, warp[b][lane] >> 16 * i);
      });
    };
  }
  if (!instruction.has("and|or|xor")) return lanewise<2>(instruction, holds);
  return lanewise<3>(
      instruction, [=, how = instruction.first("and|or|xor")[0]](Word a, Word b, Word c) {
        return how == 'a' ? holds(a, b) & c : how == 'o' ? holds(a, b) | c : holds(a, b) ^ c;
      });
}

inline Action compare_integers(Instruction const& instruction) {
  return set_predicate(instruction, [type = Integer(instruction.type())](Word a, Word b) {
    return type.less(a, b) ? kLess : type.less(b, a) ? kGreater : kEqual;
  });
}

inline Action compare_floats(Instruction const& instruction) {
  Format const* const format = instruction.has("f64") ? nullptr : &format_of(instruction.type());
  auto const value = [=, flushes = instruction.has("ftz")](Word x) {
    if (flushes) x = bits_of(flush_subnormal(bit_cast<float>(x)));
    return format ? decode(*format, x) : bit_cast<double>(x);
  };
  return set_predicate(instruction, [=](Word a, Word b) {
    double const x = value(a), y = value(b);
    return x < y ? kLess : x > y ? kGreater : x == y ? kEqual : kUnordered;
  });
}

inline Rows const kComparisonRows = {
    {"setp and|or|xor? " + kOrdered + kIntegers + "|b16|b32|b64", compare_integers},
    {"setp and|or|xor? " + kComparisons + " ftz? f32", compare_floats},
    {"setp and|or|xor? " + kComparisons + " f64|f16|bf16", compare_floats},
    {"setp " + kComparisons + " f16x2|bf16x2", compare_floats},
};

}  // namespace simulator
