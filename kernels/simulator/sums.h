// The arithmetic of every tensor core, bit for bit. docs/tolerances.md states the rules.
//
// A factor is a mantissa below 2 and the exponent that its code shows. An infinity or a NaN is its
// own mantissa, so a plain sum of the mantissas' products tells whether a result is one.
// Each step works on a strip of 8 columns, as one vector.
#pragma once

#include "formats.h"

namespace simulator {

// Each `block` of products is aligned with the accumulator to the largest exponent among them, or to
// `least_exponent`. Each keeps `aligned_bits` below it, and their sum keeps `kept_bits` of fraction.
struct Adder {
  int block, aligned_bits, kept_bits, least_exponent;
};

// For 4-bit kinds, a block's terms are exact sums of 16 products, at the exponent of their scales.
constexpr int kPresummed = 16;
constexpr Adder kPackedAdder{64, 35, 23, -139};

// What one warp, or a quarter of tensor memory, gets from one instruction. Operands are codes.
struct Product {
  static constexpr int kRows = 32, kColumns = 256, kStored = 64, kScales = 4;

  int m, n;
  int k;      // the elements in a row of a
  int depth;  // the rows of b: twice k if a is sparse
  int first_column = 0;  // of b
  int scales = 0;        // in a row of a
  Format const *a_type, *b_type, *d_type, *scale_type = nullptr;
  Adder adder;
  bool negates = false, saturates = false;
};

struct Operands {
  uint32_t a[Product::kRows][Product::kStored];
  uint8_t places[Product::kRows][Product::kStored];        // the row of b that each of a's meets
  uint32_t b[2 * Product::kStored][Product::kColumns + 16];  // the padding spreads rows over the cache
  uint32_t scale_a[Product::kRows][8];
  uint32_t scale_b[Product::kScales][Product::kColumns];
  uint32_t* d[Product::kRows];  // each row, with an element in a word
};

inline thread_local Operands operands;

constexpr int kStrip = 8;
using Ints = int32_t __attribute__((vector_size(4 * kStrip)));
using Floats = float __attribute__((vector_size(4 * kStrip)));
#define VECTOR [[gnu::always_inline]] inline
#define CONVERT(vector, To) __builtin_convertvector(vector, To)

constexpr int kUnrolled = 4;         // every block is a multiple of it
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
VECTOR Ints larger(Ints const& a, Ints const& b) { return a > b ? a : b; }
// 2 to that power, or 0 for one that is too small to matter.
VECTOR Floats power(Ints const& exponent) { return Floats(larger(exponent + 127, Ints{}) << 23); }

VECTOR Factors factors(Format const& format, uint32_t const* codes) {
  Ints const code = load_strip(codes) >> format.ignored_bits;
  Ints const magnitude = code & int(low_bits(format.magnitude_bits()));
  Ints const exponent = larger(magnitude >> format.fraction_bits, Ints{} + int(format.has_zero()));
  Ints const whole = magnitude - ((exponent - 1) << format.fraction_bits);
  Floats mantissa = CONVERT(whole, Floats) * float(power_of_two(-format.fraction_bits));
  Floats const special = magnitude == int(format.infinity) ? Floats{} + INFINITY : Floats{} + NAN;
  mantissa = magnitude > int(format.largest) ? special : mantissa;
  Ints const sign = (code >> format.magnitude_bits() & int(format.is_signed)) << 31;
  return {Floats(Ints(mantissa) | sign), whole == 0 ? Ints{} + kNoExponent : exponent - format.bias()};
}

// The sum of one block, in steps of 2^(top - aligned_bits). Their count is high * 2^24 + low.
struct Sum {
  Ints high, low;
  Ints top;
  Floats plain;
};

constexpr int kLow = (1 << 24) - 1;

VECTOR void write_narrow_sum(Format const& format, Adder const& adder, Sum const& sum, uint32_t* d) {
  for (int i = 0; i < kStrip; ++i) {
    double const value = std::ldexp(sum.high[i] * 0x1p24 + sum.low[i], sum.top[i] - adder.aligned_bits);
    Word const code = encode(format, std::isfinite(sum.plain[i]) ? value : sum.plain[i]);
    d[i] = code == Word(1) << format.magnitude_bits() ? 0 : code;
  }
}

// Toward zero, to float32. A zero is +0, and a NaN has all bits set but the sign.
VECTOR void write_sum(Adder const& adder, Sum const& sum, uint32_t* d) {
  Floats const high = CONVERT(sum.high + (sum.low >> 24), Floats) * 0x1p24f, low = CONVERT(sum.low & kLow, Floats);
  Floats const nearest = high + low, error = high - nearest + low;
  Ints const cut = Ints(nearest) + (error * nearest < 0);  // true is -1
  Ints const exponent = (cut >> 23 & 0xff) + sum.top - adder.aligned_bits, fraction = cut & 0x7fffff;
  Ints const subnormal = (fraction | 0x800000) >> ((1 - larger(exponent, Ints{} - 30)) & 31);
  Ints bits = (exponent > 0 ? exponent << 23 | fraction : subnormal) & -(1 << (23 - adder.kept_bits));
  bits = exponent > 254 ? Ints{} + int(kF32.infinity) : bits;
  bits = (cut == 0) | (bits == 0) ? Ints{} : bits | (cut & INT32_MIN);
  Ints const plain = Ints(sum.plain) & INT32_MAX;
  bits = plain > int(kF32.infinity) ? Ints{} + INT32_MAX : plain == int(kF32.infinity) ? Ints(sum.plain) : bits;
  std::memcpy(d, &bits, sizeof bits);
}

// A row of a, or of its scales.
struct Line {
  float mantissa[Product::kStored];
  int exponent[Product::kStored];
};

VECTOR void read_line(Line& line, Format const& format, uint32_t const* codes, int count, bool negates) {
  for (int k = 0; k < count; k += kStrip) {
    Factors strip = factors(format, codes + k);
    if (negates) strip.mantissa = -strip.mantissa;
    std::memcpy(line.mantissa + k, &strip.mantissa, sizeof strip.mantissa);
    std::memcpy(line.exponent + k, &strip.exponent, sizeof strip.exponent);
  }
}

VECTOR Sum add_block(Adder const& adder, Factors const& c, Line const& a, uint8_t const* places,
                     Factors const* b, int first, int end) {
  Ints top = larger(c.exponent, Ints{} + adder.least_exponent);
  for (int k = first; k < end; k += kUnrolled) {
#pragma GCC unroll 4
    for (int i = k; i < k + kUnrolled; ++i) top = larger(top, a.exponent[i] + b[places[i]].exponent);
  }
  Ints const shift = adder.aligned_bits - top;
  Sum sum{{}, CONVERT(c.mantissa * power(c.exponent + shift), Ints), top, c.mantissa};
  for (int k = first; k < end; k += kUnrolled) {
    Ints steps{};
#pragma GCC unroll 4
    for (int i = k; i < k + kUnrolled; ++i) {
      Floats const product = a.mantissa[i] * b[places[i]].mantissa;
      steps += CONVERT(product * power(a.exponent[i] + b[places[i]].exponent + shift), Ints);
      sum.plain += product;
    }
    sum.high += steps >> 24, sum.low += steps & kLow;
  }
  return sum;
}

// Here the mantissas of a and b are their whole values.
VECTOR Sum add_packed(Product const& product, Factors const& c, Line const& a, uint8_t const* places,
                      Factors const* b, Line const& scale_a, Factors const* scale_b) {
  constexpr int kGroups = kPackedAdder.block / kPresummed;
  Factors terms[kGroups + 1];
  terms[kGroups] = c;
  Ints top = larger(c.exponent, Ints{} + kPackedAdder.least_exponent);
  for (int group = 0; group < kGroups; ++group) {
    Floats exact{};
    Ints any{};
#pragma GCC unroll 16
    for (int k = group * kPresummed; k < (group + 1) * kPresummed; ++k) {
      Floats const term = a.mantissa[k] * b[places[k]].mantissa;
      exact += term, any |= Ints(term);
    }
    int const scale = group * product.scales / kGroups;
    Ints const exponent = scale_a.exponent[scale] + scale_b[scale].exponent;
    terms[group] = {exact * scale_a.mantissa[scale] * scale_b[scale].mantissa,
                    any << 1 == 0 ? Ints{} + kNoExponent : exponent};
    top = larger(top, terms[group].exponent);
  }
  Sum sum{{}, {}, top, {}};
  for (Factors const& term : terms) {
    Floats const steps = term.mantissa * power(term.exponent + kPackedAdder.aligned_bits - top);
    Ints const high = CONVERT(steps * 0x1p-24f, Ints);
    sum.high += high, sum.low += CONVERT(steps - CONVERT(high, Floats) * 0x1p24f, Ints);
    sum.plain += term.mantissa;
  }
  return sum;
}

#ifdef __x86_64__
#define FOR_EACH_PROCESSOR __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_PROCESSOR
#endif

FOR_EACH_PROCESSOR static void multiply_floats(Product const product, Operands const& in) {
  bool const is_packed = product.adder.block == kPackedAdder.block;
  Line a[Product::kRows], scale_a[Product::kRows];
  for (int row = 0; row < product.m; ++row) {
    read_line(a[row], *product.a_type, in.a[row], product.k, product.negates);
    if (product.scales) read_line(scale_a[row], *product.scale_type, in.scale_a[row], product.scales, false);
    for (int k = 0; product.scales && k < product.k; ++k) {
      if (is_packed) {
        a[row].mantissa[k] *= 1 << std::max(a[row].exponent[k], 0);
      } else {
        a[row].mantissa[k] *= scale_a[row].mantissa[0], a[row].exponent[k] += scale_a[row].exponent[0];
      }
    }
  }
  for (int column = 0; column < product.n; column += kStrip) {
    Factors b[2 * Product::kStored], scale_b[Product::kScales];
    for (int i = 0; i < product.scales; ++i) scale_b[i] = factors(*product.scale_type, in.scale_b[i] + column);
    for (int k = 0; k < product.depth; ++k) {
      b[k] = factors(*product.b_type, in.b[k] + product.first_column + column);
      if (is_packed) {
        b[k].mantissa *= power(b[k].exponent);
      } else if (product.scales) {
        b[k].mantissa *= scale_b[0].mantissa, b[k].exponent += scale_b[0].exponent;
      }
    }
    for (int first = 0; first < product.k; first += product.adder.block) {
      int const end = std::min(first + product.adder.block, product.k);
      for (int row = 0; row < product.m; ++row) {
        uint32_t* const d = in.d[row] + column;
        Factors const c = product.d_type == &kF32 ? factors(kF32, d) : factors(kF16, d);
        Sum const sum = is_packed ? add_packed(product, c, a[row], in.places[row], b, scale_a[row], scale_b)
                                  : add_block(product.adder, c, a[row], in.places[row], b, first, end);
        product.d_type == &kF32 ? write_sum(product.adder, sum, d) : write_narrow_sum(kF16, product.adder, sum, d);
      }
    }
  }
}

// The sum is exact, and then wraps or saturates once.
FOR_EACH_PROCESSOR static void multiply_integers(Product const& product, Operands const& in) {
  Integer const a(product.a_type->bits, product.a_type->is_signed), whole(32, true);
  Integer const b(product.b_type->bits, product.b_type->is_signed);
  for (int row = 0; row < product.m; ++row) {
    for (int column = 0; column < product.n; column += kStrip) {
      Ints sum{};
      for (int k = 0; k < product.k; ++k) {
        Ints const codes = load_strip(in.b[in.places[row][k]] + product.first_column + column);
        sum += int(a(in.a[row][k])) * ((codes ^ int(b.sign)) - int(b.sign));
      }
      for (int i = 0; i < kStrip; ++i) {
        uint32_t& d = in.d[row][column + i];
        d = product.saturates ? whole.clamp(int64_t(int32_t(d)) + sum[i]) : d + sum[i];
      }
    }
  }
}

// Adds the product of `operands` to their d.
inline void multiply(Product const& product, Operands const& in) {
  product.d_type->is_integer() ? multiply_integers(product, in) : multiply_floats(product, in);
}

}  // namespace simulator
