// Scalar arithmetic on floating-point numbers, rounded to nearest but for `general_fma`.
//
// ptxas may fuse a mul and an add that name no rounding, and here each is rounded. An .approx
// instruction gives the rounded true result, which is within the ISA's error and may not be a
// GPU's.
#pragma once

#include "conversions.h"

namespace simulator {

// The same for each half of a pair.
template <int Count, class Operation>
Action on_elements(Instruction const& instruction, int bits, Operation operation) {
  if (!is_pair(instruction.type())) return lanewise<Count>(instruction, operation);
  return lanewise<Count>(
      instruction, [=](auto... in) { return operation(in...) | operation(in >> bits...) << bits; });
}

// Narrow types compute in double, which has the bits to round their results once.
template <int Count, class Operation>
Action arithmetic(Instruction const& instruction, Operation operation) {
  if (instruction.has("f64")) {
    return lanewise<Count>(instruction,
                           [=](auto... in) { return bits_of(operation(bit_cast<double>(in)...)); });
  }
  if (!instruction.has("f32*")) {
    return on_elements<Count>(instruction, 16,
                              [=, type = format_of(instruction.type())](auto... in) {
                                return encode(type, operation(decode(type, in)...));
                              });
  }
  return on_elements<Count>(instruction, 32, [=, flushes = instruction.has("ftz")](auto... in) {
    auto const flush = [=](float x) { return flushes ? flush_subnormal(x) : x; };
    return bits_of(flush(operation(flush(bit_cast<float>(in))...)));
  });
}
#define FLOATS(count, parameters, ...)                                            \
  [](Instruction const& instruction) {                                            \
    return arithmetic<count>(instruction, [] parameters { return __VA_ARGS__; }); \
  }

// The exact product plus c, with an odd last bit if that is inexact, so that it rounds as if exact.
inline double narrow_fma(double a, double b, double c) {
  double const product = a * b, sum = product + c, part = sum - product;
  double const error = (product - (sum - part)) + (c - part);
  bool const is_off = std::isfinite(sum) && error != 0 && !(bits_of(sum) & 1);
  return is_off ? std::nextafter(sum, error * INFINITY) : sum;
}

// A float32 fma, add or sub in any rounding. A second type is that of all operands but the last.
// Rounding down, a sum that cancels is -0.
inline Action general_fma(Instruction const& instruction) {
  Real const wide(instruction, 0), narrow(instruction, instruction.types().size() - 1);
  auto const fma = [=](double x, double y, double z) {
    bool const is_down = wide.rounding == Rounding::kDown;
    return wide.write(is_down ? -narrow_fma(-x, y, -z) : narrow_fma(x, y, z));
  };
  if (instruction.has("fma")) {
    return lanewise<3>(instruction, [=](Word a, Word b, Word c) {
      return fma(narrow.read(a), narrow.read(b), wide.read(c));
    });
  }
  return lanewise<2>(instruction, [=, sign = instruction.has("sub") ? -1 : 1](Word a, Word c) {
    return fma(narrow.read(a), 1, sign * wide.read(c));
  });
}

// -0 is less than +0, and a NaN gives way to a number.
template <class Real>
Real least(Real a, Real b) {
  return a != a || b < a || (b == a && std::signbit(b)) ? b : a;
}

// What min or max makes of two numbers.
inline auto extreme(Instruction const& instruction) {
  return [is_least = instruction.has("min"), keeps_nan = instruction.has("NaN"),
          drops_signs = instruction.has("abs"), xors = instruction.has("xorsign")](auto a, auto b) {
    bool const is_negative = xors && std::signbit(a) != std::signbit(b);
    if (drops_signs) a = std::abs(a), b = std::abs(b);
    if (keeps_nan && (a != a || b != b)) return a + b;
    auto const result = is_least ? least(a, b) : -least(-a, -b);
    return is_negative ? -result : result;
  };
}

inline Action min_or_max(Instruction const& instruction) {
  auto const two = extreme(instruction);
  if (instruction.operands.size() < 4) return arithmetic<2>(instruction, two);
  return arithmetic<3>(instruction, [=](auto a, auto b, auto c) { return two(two(a, b), c); });
}

inline std::string const kHalves = " f16|f16x2|bf16|bf16x2";

// Each operation has a row for float32, which may flush subnormals, and one for the other types.
inline Rows float_rows() {
  Rows rows = {
      {"fma rn ftz? f32|f32x2", FLOATS(3, (auto a, auto b, auto c), std::fma(a, b, c))},
      {"fma|add|sub rz|rm|rp ftz? f32", general_fma},
      {"fma|add|sub r[nzmp]? f32 f16|bf16", general_fma},
      {"fma rn f64", FLOATS(3, (auto a, auto b, auto c), std::fma(a, b, c))},
      {"fma rn" + kHalves, FLOATS(3, (auto a, auto b, auto c), narrow_fma(a, b, c))},
  };
  for (Row const &row : Rows{
           {"add rn?", FLOATS(2, (auto a, auto b), a + b)},
           {"sub rn?", FLOATS(2, (auto a, auto b), a - b)},
           {"mul rn?", FLOATS(2, (auto a, auto b), a * b)},
           {"div rn|approx|full", FLOATS(2, (auto a, auto b), a / b)},
           {"rcp rn|approx", FLOATS(1, (auto a), 1 / a)},
           {"sqrt rn|approx", FLOATS(1, (auto a), std::sqrt(a))},
           {"ex2 approx", FLOATS(1, (auto a), decltype(a)(std::exp2(double(a))))},
           {"rsqrt approx", FLOATS(1, (auto a), decltype(a)(1 / std::sqrt(double(a))))},
           {"lg2 approx", FLOATS(1, (auto a), decltype(a)(std::log2(double(a))))},
           {"tanh approx", FLOATS(1, (auto a), decltype(a)(std::tanh(double(a))))},
           {"neg", FLOATS(1, (auto a), -a)},
           {"abs", FLOATS(1, (auto a), std::abs(a))},
           {"copysign", FLOATS(2, (auto a, auto b), std::copysign(b, a))},
           {"min|max NaN? xorsign? abs?", min_or_max},
       }) {
    rows.push_back({row.syntax + " ftz? f32|f32x2", row.decode});
    rows.push_back({row.syntax + kHalves + "|f64", row.decode});
  }
  return rows;
}

inline Rows const kFloatRows = float_rows();

}  // namespace simulator
