// The arithmetic of every tensor core, bit for bit. docs/tolerances.md states the rules.
#pragma once

#include "factors.h"

namespace simulator {

constexpr int kUnrolled = 4;  // every block is a multiple of it

// The sum of one block, in steps of 2^(top - aligned_bits). Their count is high * 2^24 + low.
struct Sum {
  Ints high, low;
  Ints top;
  Floats plain;
};

constexpr int kLow = (1 << 24) - 1;
constexpr int kTameSum = 100;  // up to this exponent, a step of a sum is a normal float32

VECTOR void write_narrow_sum(Format const& format, Adder const& adder, Sum const& sum,
                             uint32_t* d) {
  for (int i = 0; i < kStrip; ++i) {
    double const value =
        std::ldexp(sum.high[i] * 0x1p24 + sum.low[i], sum.top[i] - adder.aligned_bits);
    Word const code = encode(format, std::isfinite(sum.plain[i]) ? value : sum.plain[i]);
    d[i] = code == Word(1) << format.magnitude_bits() ? 0 : code;
  }
}

// The bits of its count of steps as a float32, toward zero.
VECTOR Ints count_steps(Sum const& sum) {
  Floats const high = CONVERT(sum.high + (sum.low >> 24), Floats) * 0x1p24f,
               low = CONVERT(sum.low & kLow, Floats);
  Floats const nearest = high + low, error = high - nearest + low;
  return Ints(nearest) + (error * nearest < 0);  // true is -1
}

// Toward zero, to float32. A zero is +0, and a NaN has all bits set but the sign.
VECTOR void write_sum(Adder const& adder, Sum const& sum, uint32_t* d) {
  Ints const cut = count_steps(sum);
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

// The places of a dense row, which need no load.
struct InOrder {
  size_t operator[](size_t k) const { return k; }
};

// The largest exponent among `top` and a block's products.
template <class Places>
VECTOR Ints top_of(Ints top, Line const& a, Places places, Strip const& b, size_t first,
                   size_t end) {
  for (size_t k = first; k < end; k += kUnrolled) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kUnrolled; ++i)
      top = larger(top, a.exponent[k + i] + b.factors[places[k + i]].exponent);
  }
  return top;
}

// Adds `steps(k)` for each k of a block.
template <class Steps>
VECTOR void add_steps(Sum& sum, size_t first, size_t end, Steps steps) {
  for (size_t k = first; k < end; k += kUnrolled) {
    Ints some{};
#pragma GCC unroll 4
    for (size_t i = 0; i < kUnrolled; ++i) some += CONVERT(steps(k + i), Ints);
    sum.high += some >> 24, sum.low += some & kLow;
  }
}

VECTOR Sum add_block(Adder const& adder, Factors const& c, Line const& a, uint8_t const* places,
                     Strip const& b, size_t first, size_t end) {
  Ints const top =
      top_of(larger(c.exponent, Ints{} + adder.least_exponent), a, places, b, first, end);
  Ints const shift = adder.aligned_bits - top;
  Sum sum{{}, CONVERT(finite(c.mantissa) * power(c.exponent + shift), Ints), top, c.mantissa};
  add_steps(sum, first, end, [&](size_t k) {
    Factors const& other = b.factors[places[k]];
    Floats const product = a.mantissa[k] * other.mantissa;
    sum.plain += product;
    return finite(product) * power(a.exponent[k] + other.exponent + shift);
  });
  return sum;
}

// `add_block` and `write_sum` in far fewer steps, where nothing is near the limits of float32.
// In separate loops, the processor overlaps the rows' long chains of instructions.
template <class Places>
VECTOR void add_tame_blocks(Adder const& adder, uint32_t rows, uint32_t* const* d, int column,
                            Line const* a, Places places, Strip const& b, size_t first,
                            size_t end) {
  Ints const one = Ints(Floats{} + 1), kept = Ints{} - (1 << (23 - adder.kept_bits));
  Ints shifts[Product::kRows];  // of a float32's exponent, from steps to values
  Sum sums[Product::kRows];
  each(rows, [&](int row) {
    Ints const c = larger(exponent_of(load_strip(d[row] + column)), Ints{} - kTameSum);
    shifts[row] = (top_of(c, a[row], places(row), b, first, end) - adder.aligned_bits) << 23;
  });
  each(rows, [&](int row) {
    Floats const scale = Floats(one - shifts[row]);
    Sum sum{{}, CONVERT(Floats(load_strip(d[row] + column)) * scale, Ints), {}, {}};
    add_steps(sum, first, end,
              [&](size_t k) { return a[row].value[k] * b.values[places(row)[k]] * scale; });
    sums[row].high = sum.high, sums[row].low = sum.low;
  });
  each(rows, [&](int row) {
    store_strip(d[row] + column, Floats(count_steps(sums[row]) & kept) * Floats(one + shifts[row]));
  });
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

// Whether each float32 of a strip of d is +0, or has an exponent within `kTameSum`.
VECTOR bool are_sums_tame(Product const& product, Operands const& in, int column) {
  Ints wild{};
  for (int row = 0; row < product.m; ++row) {
    Ints const c = load_strip(in.d[row] + column), exponent = exponent_of(c);
    wild |= ((exponent > kTameSum) | (exponent < -kTameSum)) & c;
  }
  return !any(wild);
}

FOR_EACH_PROCESSOR static void multiply_floats(Product const product, Operands const& in) {
  bool const is_packed = product.adder.block == kPackedAdder.block;
  Format const a_type = *product.a_type, b_type = *product.b_type;  // which no store can alias
  Line lines[Product::kRows];
  uint32_t zero_rows = 0, tame_rows = 0;
  for (int row = 0; row < product.m; ++row) {
    Contents const contents = read_line(product, a_type, in, row, lines[row]);
    zero_rows |= contents.is_zero() << row, tame_rows |= contents.is_tame() << row;
  }
  for (int column = 0; column < product.n; column += kStrip) {
    Strip b;
    Contents const contents = read_strip(product, b_type, in, column, b);
    uint32_t rows = low_bits(product.m), tame = contents.is_tame() ? tame_rows : 0;
    each(contents.is_zero() ? tame : tame & zero_rows, [&](int row) {
      rows ^= uint32_t(!any(load_strip(in.d[row] + column))) << row;  // zeros stay zeros
    });
    if (!rows) continue;
    if (is_packed || product.d_type != &kF32 || !are_sums_tame(product, in, column)) tame = 0;
    for (int first = 0; first < product.k; first += product.adder.block) {
      int const end = std::min(first + product.adder.block, product.k);
      if (product.k == product.depth) {
        add_tame_blocks(
            product.adder, rows & tame, in.d, column, lines, [](int) { return InOrder(); }, b,
            first, end);
      } else {
        add_tame_blocks(
            product.adder, rows & tame, in.d, column, lines,
            [&](int row) { return in.places[row]; }, b, first, end);
      }
      Factors c[Product::kRows];
      Sum sums[Product::kRows];
      each(rows & ~tame, [&](int row) {
        uint32_t const* const d = in.d[row] + column;
        c[row] = product.d_type == &kF32 ? factors(kF32, d) : factors(kF16, d);
      });
      each(rows & ~tame, [&](int row) {
        sums[row] = is_packed
                        ? add_packed(product, c[row], lines[row], places_of(product, in, row), b)
                        : add_block(product.adder, c[row], lines[row], places_of(product, in, row),
                                    b, first, end);
      });
      each(rows & ~tame, [&](int row) {
        uint32_t* const d = in.d[row] + column;
        product.d_type == &kF32 ? write_sum(product.adder, sums[row], d)
                                : write_narrow_sum(kF16, product.adder, sums[row], d);
      });
    }
  }
}

// The sum is exact, and then wraps or saturates once.
FOR_EACH_PROCESSOR static void multiply_integers(Product const& product, Operands const& in) {
  Integer const a(product.a_type->bits, product.a_type->is_signed), whole(32, true);
  Integer const b(product.b_type->bits, product.b_type->is_signed);
  for (int row = 0; row < product.m; ++row) {
    uint8_t const* const places = places_of(product, in, row);
    for (int column = 0; column < product.n; column += kStrip) {
      Ints sum{};
      for (int k = 0; k < product.k; ++k) {
        Ints const codes = load_strip(in.b[places[k]] + product.first_column + column);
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
