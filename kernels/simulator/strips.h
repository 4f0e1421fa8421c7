// Eight codes at a time, as one vector of the host's processor.
//
// A factor is a mantissa below 2 and the exponent that its code shows. An infinity or a NaN is its
// own mantissa, so a plain sum of the mantissas' products tells whether a result is one.
#pragma once

#include "formats.h"

namespace simulator {

constexpr int kStrip = 8;
using Ints = int32_t __attribute__((vector_size(4 * kStrip)));
using Floats = float __attribute__((vector_size(4 * kStrip)));
using Words = Word __attribute__((vector_size(4 * kStrip)));
#define VECTOR [[gnu::always_inline]] inline
#define CONVERT(vector, To) __builtin_convertvector(vector, To)

#ifdef __x86_64__
#define FOR_EACH_PROCESSOR __attribute__((flatten, target_clones("avx2", "default")))
#else
#define FOR_EACH_PROCESSOR
#endif

constexpr int kNoExponent = -4096;  // that of 0, which aligns nothing

struct Factors {
  Floats mantissa;
  Ints exponent;
};

VECTOR Ints load_strip(uint32_t const* codes) {
  Ints strip;
  std::memcpy(&strip, codes, sizeof strip);
  return strip;
}
template <class Vector>
VECTOR void store_strip(void* to, Vector const& strip) {
  std::memcpy(to, &strip, sizeof strip);
}
// The bits that any lane has.
VECTOR int any(Ints const& strip) {
  Words const words = Words(strip);
  Word const pair = words[0] | words[1] | words[2] | words[3];
  return pair | pair >> 32;
}
VECTOR Ints larger(Ints const& a, Ints const& b) { return a > b ? a : b; }
VECTOR Ints exponent_of(Ints const& float_bits) { return (float_bits >> 23 & 0xff) - 127; }
// 2 to that power, or 0 for one that is too small to matter.
VECTOR Floats power(Ints const& exponent) { return Floats(larger(exponent + 127, Ints{}) << 23); }

// With zeros for infinities and NaNs, which no integer holds.
VECTOR Floats finite(Floats const& x) { return x - x == 0 ? x : Floats{}; }

VECTOR Factors factors(Format const& format, uint32_t const* codes) {
  Ints const code = load_strip(codes) >> format.ignored_bits;
  Ints const magnitude = code & int(low_bits(format.magnitude_bits()));
  Ints const exponent = larger(magnitude >> format.fraction_bits, Ints{} + int(format.has_zero()));
  Ints const whole = magnitude - ((exponent - 1) << format.fraction_bits);
  Floats mantissa = CONVERT(whole, Floats) * float(power_of_two(-format.fraction_bits));
  Floats const special = magnitude == int(format.infinity) ? Floats{} + INFINITY : Floats{} + NAN;
  mantissa = magnitude > int(format.largest) ? special : mantissa;
  Ints const sign = (code >> format.magnitude_bits() & int(format.is_signed)) << 31;
  return {Floats(Ints(mantissa) | sign),
          whole == 0 ? Ints{} + kNoExponent : exponent - format.bias()};
}

}  // namespace simulator
