// Scalar arithmetic on floating-point numbers, rounded to nearest but for one fma.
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

// As exp and erf use it. Rounding down, a sum that cancels is -0.
inline Action directed_fma(Instruction const& instruction) {
  return lanewise<3>(instruction, [rounding = rounding_of(instruction)](Word a, Word b, Word c) {
    double const x = bit_cast<float>(a), y = bit_cast<float>(b), z = bit_cast<float>(c);
    double const sum = rounding == Rounding::kDown ? -narrow_fma(-x, y, -z) : narrow_fma(x, y, z);
    return encode(kF32, sum, rounding);
  });
}

// -0 is less than +0, and a NaN gives way to a number.
template <class Real>
Real least(Real a, Real b) {
  return a != a || b < a || (b == a && std::signbit(b)) ? b : a;
}

inline std::string const kHalves = " f16|f16x2|bf16|bf16x2";

// Each operation has a row for float32, which may flush subnormals, and one for the other types.
inline Rows float_rows() {
  Rows rows = {
      {"fma rn ftz? f32|f32x2", FLOATS(3, (auto a, auto b, auto c), std::fma(a, b, c))},
      {"fma rz|rm|rp f32", directed_fma},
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
           {"tanh approx", FLOATS(1, (auto a), decltype(a)(std::tanh(double(a))))},
           {"neg", FLOATS(1, (auto a), -a)},
           {"abs", FLOATS(1, (auto a), std::abs(a))},
           {"copysign", FLOATS(2, (auto a, auto b), std::copysign(b, a))},
           {"min", FLOATS(2, (auto a, auto b), least(a, b))},
           {"max", FLOATS(2, (auto a, auto b), -least(-a, -b))},
           {"min NaN", FLOATS(2, (auto a, auto b), a != a || b != b ? a + b : least(a, b))},
           {"max NaN", FLOATS(2, (auto a, auto b), a != a || b != b ? a + b : -least(-a, -b))},
       }) {
    rows.push_back({row.syntax + " ftz? f32|f32x2", row.decode});
    rows.push_back({row.syntax + kHalves + "|f64", row.decode});
  }
  return rows;
}

inline Rows const kFloatRows = float_rows();

}  // namespace simulator
