// The types of numbers that conversions and tensor cores take, and rounding to them.
#pragma once

#include <algorithm>
#include <cmath>

#include "bits.h"
#include "faults.h"

namespace simulator {

struct Format {
  char const* name;
  int bits;                          // that it takes in memory
  int exponent_bits, fraction_bits;  // an integer has neither
  uint32_t largest = 0;              // the code of the largest finite value
  uint32_t infinity = 0;             // 0 if it has none
  bool is_signed = true;
  int ignored_bits = 0;  // at the low end

  bool is_integer() const { return !exponent_bits; }
  bool has_zero() const { return fraction_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int magnitude_bits() const { return exponent_bits + fraction_bits; }
};

inline constexpr Format kF32{"f32", 32, 8, 23, 0x7f7fffff, 0x7f800000},
    kTf32{"tf32", 32, 8, 10, 0x3fbff, 0x3fc00, true, 13}, kF16{"f16", 16, 5, 10, 0x7bff, 0x7c00},
    kBf16{"bf16", 16, 8, 7, 0x7f7f, 0x7f80}, kE4m3{"e4m3", 8, 4, 3, 0x7e},
    kE5m2{"e5m2", 8, 5, 2, 0x7b, 0x7c}, kE2m3{"e2m3", 6, 2, 3, 0x1f}, kE3m2{"e3m2", 6, 3, 2, 0x1f},
    kE2m1{"e2m1", 4, 2, 1, 0x7}, kUe8m0{"ue8m0", 8, 8, 0, 0xfe, 0, false},
    kUe4m3{"ue4m3", 8, 4, 3, 0x7e, 0, false}, kS32{"s32", 32, 0, 0}, kS8{"s8", 8, 0, 0},
    kU8{"u8", 8, 0, 0, 0, 0, false}, kS4{"s4", 4, 0, 0}, kU4{"u4", 4, 0, 0, 0, 0, false};

inline bool is_pair(std::string const& type) { return type.find("x2") != std::string::npos; }

// The format of a type's elements.
inline Format const& format_of(std::string const& type) {
  for (Format const* each : {&kF32, &kTf32, &kF16, &kBf16, &kE4m3, &kE5m2, &kE2m3, &kE3m2, &kE2m1,
                             &kUe8m0, &kUe4m3, &kS32, &kS8, &kU8, &kS4, &kU4}) {
    if (type.substr(0, type.find("x2")) == each->name) return *each;
  }
  not_simulated("the type .", type);
}

inline double power_of_two(int exponent) { return bit_cast<double>(Word(exponent + 1023) << 52); }

inline double decode(Format const& format, Word code) {
  code >>= format.ignored_bits;
  Word const magnitude = field(code, 0, format.magnitude_bits());
  int const exponent = magnitude >> format.fraction_bits;
  bool const is_normal = exponent || !format.has_zero();
  double value = field(code, 0, format.fraction_bits) | Word(is_normal) << format.fraction_bits;
  value *= power_of_two(exponent + !is_normal - format.bias() - format.fraction_bits);
  if (magnitude > format.largest) value = magnitude == format.infinity ? INFINITY : NAN;
  return format.is_signed && field(code, format.magnitude_bits(), 1) ? -value : value;
}

enum class Rounding { kNearestEven, kNearestAway, kTowardZero, kDown, kUp };

inline double round_to_integer(double x, Rounding rounding) {
  switch (rounding) {
    case Rounding::kNearestEven: return std::rint(x);
    case Rounding::kNearestAway: return std::round(x);
    case Rounding::kTowardZero: return std::trunc(x);
    case Rounding::kDown: return std::floor(x);
    default: return std::ceil(x);
  }
}

// A NaN has all bits set but the sign. A format that has none gives its largest value.
inline Word encode(Format const& format, double x, Rounding rounding = Rounding::kNearestEven,
                   bool saturates = false) {
  if (std::isnan(x)) return low_bits(format.magnitude_bits()) << format.ignored_bits;
  if (!format.is_signed) x = std::abs(x);
  int const seen = int(field(bit_cast<Word>(x), 52, 11)) - 1023;
  int const exponent = std::clamp(seen, format.has_zero() - format.bias(), format.bias() + 3);
  double const steps =
      round_to_integer(x * power_of_two(format.fraction_bits - exponent), rounding);
  double code =
      (exponent + format.bias() - 1) * power_of_two(format.fraction_bits) + std::abs(steps);
  if (code > format.largest) {
    bool const stays_finite =
        std::isfinite(x) && (rounding == Rounding::kTowardZero ||
                             rounding == (x > 0 ? Rounding::kDown : Rounding::kUp));
    code = format.largest + !(saturates || stays_finite);
  }
  Word const sign = Word(std::signbit(x)) << format.magnitude_bits();
  return (Word(std::max(code, 0.0)) | sign) << format.ignored_bits;
}

inline float flush_subnormal(float x) {
  return std::abs(x) < 0x1p-126f ? std::copysign(0.f, x) : x;
}
inline Word bits_of(float x) { return x == x ? bit_cast<uint32_t>(x) : 0x7fffffff; }
inline Word bits_of(double x) { return bit_cast<Word>(x); }

}  // namespace simulator
