// The rows of a and the strips of b, decoded for the adders.
#pragma once

#include "product.h"
#include "strips.h"

namespace simulator {

// What a row of a, or a strip of b, holds. Most data is tame, and most of a ragged tile is zeros.
struct Contents {
  static constexpr int kTame = 48;  // up to this exponent, float32 holds every product
  static constexpr int kNonzero = 1, kWild = 2;

  // In each lane, which of the two it is.
  VECTOR static Ints of(Factors const& factors) {
    Ints const bits = Ints(factors.mantissa) & INT32_MAX;
    Ints const is_far = (factors.exponent > kTame) | (factors.exponent < -kTame);
    return bits == 0 ? Ints{} : ((is_far | (bits >= int(kF32.infinity))) & kWild) | kNonzero;
  }
  bool is_zero() const { return !(kinds & kNonzero); }
  bool is_tame() const { return !(kinds & kWild); }

  int kinds;
};

struct Line {
  float mantissa[Product::kStored], value[Product::kStored];
  int exponent[Product::kStored];
  Factors scales;
};

// A scale for all of K becomes part of each factor.
VECTOR Factors scaled(Product const& product, Factors const& element, Factors const& scale) {
  if (product.scales != 1) return element;
  return {element.mantissa * scale.mantissa, element.exponent + scale.exponent};
}

VECTOR Contents read_line(Product const& product, Format const& type, Operands const& in, int row,
                          Line& line) {
  Ints kinds{};
  Factors first{};
  if (product.scales) {
    line.scales = factors(*product.scale_type, in.scale_a[row]);
    first = {Floats{} + line.scales.mantissa[0], Ints{} + line.scales.exponent[0]};
    kinds = Contents::of(line.scales) & Contents::kWild &
            (Ints{0, 1, 2, 3, 4, 5, 6, 7} < product.scales);
  }
  for (int k = 0; k < product.k; k += kStrip) {
    Factors strip = scaled(product, factors(type, in.a[row] + k), first);
    if (product.negates) strip.mantissa = -strip.mantissa;
    kinds |= Contents::of(strip);
    store_strip(line.mantissa + k, strip.mantissa), store_strip(line.exponent + k, strip.exponent);
    store_strip(line.value + k, strip.mantissa * power(strip.exponent));
  }
  return {any(kinds)};
}

struct Strip {
  Factors factors[2 * Product::kStored], scales[Product::kScales];
  Floats values[2 * Product::kStored];
};

VECTOR Contents read_strip(Product const& product, Format const& type, Operands const& in,
                           int column, Strip& strip) {
  Ints kinds{};
  for (int i = 0; i < product.scales; ++i) {
    strip.scales[i] = factors(*product.scale_type, in.scale_b[i] + column);
    kinds |= Contents::of(strip.scales[i]) & Contents::kWild;
  }
  for (int k = 0; k < product.depth; ++k) {
    Factors const each =
        scaled(product, factors(type, in.b[k] + product.first_column + column), strip.scales[0]);
    kinds |= Contents::of(each);
    // GCC copies a whole struct in halves, which the next load must wait for.
    strip.factors[k].mantissa = each.mantissa, strip.factors[k].exponent = each.exponent;
    strip.values[k] = each.mantissa * power(each.exponent);
  }
  return {any(kinds)};
}

}  // namespace simulator
