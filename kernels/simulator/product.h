// A matrix product as any tensor core gets it: its shape, its adder and its operands' codes.
#pragma once

#include <array>

#include "formats.h"

namespace simulator {

// Each `block` of products is aligned with the accumulator to the largest exponent among them, or
// to `least_exponent`. Each keeps `aligned_bits` below it, and their sum keeps `kept_bits` of
// fraction.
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
  int k;                 // the elements in a row of a
  int depth;             // the rows of b: twice k if a is sparse
  int first_column = 0;  // of b
  int scales = 0;        // in a row of a
  Format const *a_type, *b_type, *d_type, *scale_type = nullptr;
  Adder adder;
  bool negates = false, saturates = false;
};

struct Operands {
  uint32_t a[Product::kRows][Product::kStored];
  uint8_t places[Product::kRows][Product::kStored];  // of a sparse a: the rows of b that it meets
  uint32_t b[2 * Product::kStored]
            [Product::kColumns + 16];  // the padding spreads rows over the cache
  uint32_t scale_a[Product::kRows][8];
  uint32_t scale_b[Product::kScales][Product::kColumns];
  uint32_t* d[Product::kRows];  // each row, with an element in a word
};

inline thread_local Operands operands;

inline uint8_t const* places_of(Product const& product, Operands const& in, int row) {
  static constexpr auto kDense = [] {
    std::array<uint8_t, Product::kStored> places{};
    for (int k = 0; k < Product::kStored; ++k) places[k] = k;
    return places;
  }();
  return product.k == product.depth ? kDense.data() : in.places[row];
}

}  // namespace simulator
