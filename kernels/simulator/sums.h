// The arithmetic of every tensor core, bit for bit. docs/tolerances.md states the rules.
#pragma once

#include "product.h"
#include "strips.h"

namespace simulator {

constexpr int kUnrolled = 4;  // every block is a multiple of it

// The sum of one block, in steps of 2^(top - aligned_bits). Their count is high * 2^24 + low.
struct Sum {
  Ints high, low;
  Ints top;
  Floats plain;
};

constexpr int kLow = (1 << 24) - 1;

VECTOR void write_narrow_sum(Format const& format, Adder const& adder, Sum const& sum,
                             uint32_t* d) {
  for (int i = 0; i < kStrip; ++i) {
    double const value =
        std::ldexp(sum.high[i] * 0x1p24 + sum.low[i], sum.top[i] - adder.aligned_bits);
    Word const code = encode(format, std::isfinite(sum.plain[i]) ? value : sum.plain[i]);
    d[i] = code == Word(1) << format.magnitude_bits() ? 0 : code;
  }
}

// Toward zero, to float32. A zero is +0, and a NaN has all bits set but the sign.
VECTOR void write_sum(Adder const& adder, Sum const& sum, uint32_t* d) {
  Floats const high = CONVERT(sum.high + (sum.low >> 24), Floats) * 0x1p24f,
               low = CONVERT(sum.low & kLow, Floats);
  Floats const nearest = high + low, error = high - nearest + low;
  Ints const cut = Ints(nearest) + (error * nearest < 0);  // true is -1
  Ints const exponent = (cut >> 23 & 0xff) + sum.top - adder.aligned_bits,
             fraction = cut & 0x7fffff;
  Ints const subnormal = (fraction | 0x800000) >> ((1 - larger(exponent, Ints{} - 30)) & 31);
  Ints bits =
      (exponent > 0 ? exponent << 23 | fraction : subnormal) & -(1 << (23 - adder.kept_bits));
  bits = exponent > 254 ? Ints{} + int(kF32.infinity) : bits;
  bits = (cut == 0) | (bits == 0) ? Ints{} : bits | (cut & INT32_MIN);
  Ints const plain = Ints(sum.plain) & INT32_MAX;
  bits = plain > int(kF32.infinity)    ? Ints{} + INT32_MAX
         : plain == int(kF32.infinity) ? Ints(sum.plain)
                                       : bits;
  store_strip(d, bits);
}

// What a row of a, or a strip of b, holds. Most data is tame, and most of a ragged tile is zeros.
struct Contents {
  static constexpr int kTame = 48;  // up to this exponent, float32 holds every product

  VECTOR void add(Factors const& factors) {
    Ints const bits = Ints(factors.mantissa) & INT32_MAX;
    Ints const is_far = (factors.exponent > kTame) | (factors.exponent < -kTame);
    nonzero |= bits, wild |= (bits >= int(kF32.infinity)) | (is_far & (bits != 0));
  }
  Ints nonzero{}, wild{};
};

struct Line {
  float mantissa[Product::kStored], value[Product::kStored];
  int exponent[Product::kStored];
  Factors scales;
  bool is_zero, is_tame;
};

// A scale for all of K becomes part of each factor.
VECTOR Factors scaled(Product const& product, Factors const& element, Factors const& scale) {
  if (product.scales != 1) return element;
  return {element.mantissa * scale.mantissa, element.exponent + scale.exponent};
}

VECTOR void read_line(Product const& product, Operands const& in, int row, Line& line) {
  Contents contents, scales;
  Factors first{};
  if (product.scales) {
    scales.add(line.scales = factors(*product.scale_type, in.scale_a[row]));
    first = {Floats{} + line.scales.mantissa[0], Ints{} + line.scales.exponent[0]};
  }
  for (int k = 0; k < product.k; k += kStrip) {
    Factors strip = scaled(product, factors(*product.a_type, in.a[row] + k), first);
    if (product.negates) strip.mantissa = -strip.mantissa;
    contents.add(strip);
    store_strip(line.mantissa + k, strip.mantissa), store_strip(line.exponent + k, strip.exponent);
    store_strip(line.value + k, strip.mantissa * power(strip.exponent));
  }
  for (int i = 0; i < product.scales; ++i) contents.wild[0] |= scales.wild[i];
  line.is_zero = !any(contents.nonzero), line.is_tame = !any(contents.wild);
}

struct Strip {
  Factors factors[2 * Product::kStored], scales[Product::kScales];
  Floats values[2 * Product::kStored];
  bool is_zero, is_tame;
};

VECTOR void read_strip(Product const& product, Operands const& in, int column, Strip& strip) {
  Contents contents, scales;
  for (int i = 0; i < product.scales; ++i) {
    scales.add(strip.scales[i] = factors(*product.scale_type, in.scale_b[i] + column));
  }
  for (int k = 0; k < product.depth; ++k) {
    Factors const each = factors(*product.b_type, in.b[k] + product.first_column + column);
    contents.add(strip.factors[k] = scaled(product, each, strip.scales[0]));
    strip.values[k] = strip.factors[k].mantissa * power(strip.factors[k].exponent);
  }
  strip.is_zero = !any(contents.nonzero), strip.is_tame = !any(contents.wild | scales.wild);
}

// The places of a dense row, which need no load.
struct InOrder {
  size_t operator[](size_t k) const { return k; }
};

template <bool IsTame, class Places>
VECTOR Sum add_block(Adder const& adder, Factors const& c, Line const& a, Places places,
                     Strip const& b, size_t first, size_t end) {
  Ints top = larger(c.exponent, Ints{} + adder.least_exponent);
  for (size_t k = first; k < end; k += kUnrolled) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kUnrolled; ++i)
      top = larger(top, a.exponent[k + i] + b.factors[places[k + i]].exponent);
  }
  Ints const shift = adder.aligned_bits - top;
  Floats const scale = power(-larger(-shift, Ints{} - 127));  // more only if all products are 0
  Sum sum{{}, CONVERT(finite(c.mantissa) * power(c.exponent + shift), Ints), top, c.mantissa};
  for (size_t k = first; k < end; k += kUnrolled) {
    Ints steps{};
#pragma GCC unroll 4
    for (size_t step = 0; step < kUnrolled; ++step) {
      size_t const i = k + step;
      if constexpr (IsTame) {
        steps += CONVERT(a.value[i] * b.values[places[i]] * scale, Ints);
      } else {
        Factors const& other = b.factors[places[i]];
        Floats const product = a.mantissa[i] * other.mantissa;
        steps += CONVERT(finite(product) * power(a.exponent[i] + other.exponent + shift), Ints);
        sum.plain += product;
      }
    }
    sum.high += steps >> 24, sum.low += steps & kLow;
  }
  return sum;
}

VECTOR Sum add_packed(Product const& product, Factors const& c, Line const& a,
                      uint8_t const* places, Strip const& b) {
  constexpr int kGroups = kPackedAdder.block / kPresummed;
  Factors terms[kGroups + 1];
  terms[kGroups] = c;
  Ints top = larger(c.exponent, Ints{} + kPackedAdder.least_exponent);
  for (int group = 0; group < kGroups; ++group) {
    Floats exact{};
    Ints nonzero{};
#pragma GCC unroll 16
    for (int k = group * kPresummed; k < (group + 1) * kPresummed; ++k) {
      Floats const term = a.value[k] * b.values[places[k]];
      exact += term, nonzero |= Ints(term);
    }
    int const scale = group * product.scales / kGroups;
    Ints const exponent = a.scales.exponent[scale] + b.scales[scale].exponent;
    terms[group] = {exact * a.scales.mantissa[scale] * b.scales[scale].mantissa,
                    nonzero << 1 == 0 ? Ints{} + kNoExponent : exponent};
    top = larger(top, terms[group].exponent);
  }
  Sum sum{{}, {}, top, {}};
  for (Factors const& term : terms) {
    Floats const steps =
        finite(term.mantissa) * power(term.exponent + kPackedAdder.aligned_bits - top);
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
  Line lines[Product::kRows];
  for (int row = 0; row < product.m; ++row) read_line(product, in, row, lines[row]);
  for (int column = 0; column < product.n; column += kStrip) {
    Strip b;
    read_strip(product, in, column, b);
    for (int first = 0; first < product.k; first += product.adder.block) {
      int const end = std::min(first + product.adder.block, product.k);
      // In separate loops, the processor overlaps the rows' long chains of instructions.
      Factors c[Product::kRows];
      Sum sums[Product::kRows];
      uint32_t rows = 0;
      for (int row = 0; row < product.m; ++row) {
        uint32_t const* const d = in.d[row] + column;
        bool const adds_zeros =
            lines[row].is_tame && b.is_tame && (lines[row].is_zero || b.is_zero);
        rows |= uint32_t(!adds_zeros || any(load_strip(d))) << row;
        c[row] = product.d_type == &kF32 ? factors(kF32, d) : factors(kF16, d);
      }
      for (uint32_t left = rows; left; left &= left - 1) {
        int const row = __builtin_ctz(left);
        Line const& a = lines[row];
        uint8_t const* const places = in.places[row];
        if (is_packed) {
          sums[row] = add_packed(product, c[row], a, places, b);
        } else if (!a.is_tame || !b.is_tame) {
          sums[row] = add_block<false>(product.adder, c[row], a, places, b, first, end);
        } else if (product.k == product.depth) {
          sums[row] = add_block<true>(product.adder, c[row], a, InOrder(), b, first, end);
        } else {
          sums[row] = add_block<true>(product.adder, c[row], a, places, b, first, end);
        }
      }
      for (uint32_t left = rows; left; left &= left - 1) {
        int const row = __builtin_ctz(left);
        uint32_t* const d = in.d[row] + column;
        product.d_type == &kF32 ? write_sum(product.adder, sums[row], d)
                                : write_narrow_sum(kF16, product.adder, sums[row], d);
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
