// How the registers of a warp hold the matrices of mma.sync and wgmma.
//
// Four lanes in a row are a group. Group g holds rows g and g + 8 of a and d, and column g of b.
#pragma once

#include <cstdio>

#include "tensor_core.h"

namespace simulator {

// The shape and the types, as the opcode names them. k counts a sparse a's zeros.
inline Product product_of(Instruction const& instruction) {
  Product product{};
  std::sscanf(instruction.first("m*n*k*").c_str(), "m%dn%dk%d", &product.m, &product.n,
              &product.depth);
  product.k = product.depth >> instruction.has("sp|sp::*");
  auto const types = instruction.types();
  product.d_type = &format_of(types[0]), product.a_type = &format_of(types[1]),
  product.b_type = &format_of(types[2]);
  product.saturates = instruction.has("satfinite");
  return product;
}

// Calls `put(register, group, index along K within the register's 4 lanes, code)` for each element.
template <class Put>
void each_element(Warp& warp, Operand const& fragment, int bits, Put put) {
  with_width(bits, [&](auto width) {
    constexpr int kCount = 32 / width;
    Put const own = put;  // no store can alias this copy, so its captures stay in registers
    for (size_t i = 0; i < fragment.size(); ++i) {
      Register const& values = warp[fragment[i]];
#pragma GCC unroll 32
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        Word const word = values[lane];
#pragma GCC unroll 8
        for (int j = 0; j < kCount; ++j)
          own(i, lane / 4, lane % 4 * kCount + j, field(word, j * width, width));
      }
    }
  });
}

// In a byte of its own, a 4-bit element has two bits of padding on either side.
inline int padding_below(Format const& type, int bits) {
  return &type == &kE2m1 && bits == 8 ? 2 : 0;
}

inline void read_a(Warp& warp, Operand const& fragment, Product const& product, int bits,
                   Operands& in) {
  int const span = 4 * 32 / bits, padding = padding_below(*product.a_type, bits);
  each_element(warp, fragment, bits, [=, &in](unsigned i, int group, int k, uint32_t code) {
    in.a[group + i % 2 * 8][i / 2 * span + k] = code >> padding;
  });
}

inline void read_b(Warp& warp, Operand const& fragment, Product const& product, int bits,
                   Operands& in) {
  int const span = 4 * 32 / bits, padding = padding_below(*product.b_type, bits);
  each_element(warp, fragment, bits, [=, &in](unsigned i, int group, int k, uint32_t code) {
    in.b[i * span + k][group] = code >> padding;
  });
}

// The selector chooses the lanes of each group that hold the metadata, if not all four do.
inline void read_metadata(Register const& words, uint32_t selector, Product const& product,
                          int bits, Operands& in) {
  uint32_t const holders = product.k * bits / (bits <= 8 ? 64 : 128);
  if (selector >= 4 / holders) fail("illegal instruction: its sparsity selector is ", selector);
  place_sparsely(product, in, bits, [&](int row, int chunk) {
    int const first = row % 8 * 4 + selector * holders;
    return bits <= 8 ? field(words[first + row / 8 + chunk / 8 * 2], chunk % 8 * 4, 4)
                     : field(words[first + chunk / 4], row / 8 * 16 + chunk % 4 * 4, 4);
  });
}

// Adds the product to the fragment `c`, or to zeros if there is none, and writes the fragment `d`.
inline void accumulate(Warp& warp, Product const& product, Operands& in, Operand const* c,
                       Operand const& d) {
  constexpr int kPitch = Product::kColumns + 16;
  uint32_t sums[16 * kPitch];
  int const packing = 32 / product.d_type->bits;
  auto const each_sum = [&](Operand const& fragment, auto action) {
    for (size_t i = 0; i < fragment.size() * packing; ++i) {
      Register& values = warp[fragment[i / packing]];
      int const shift = i % packing * 16;
      auto const first = sums + i / 2 % 2 * 8 * kPitch + i / 4 * 8 + i % 2;
#pragma GCC unroll 32
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        action(values[lane], shift, first[lane / 4 * kPitch + lane % 4 * 2]);
      }
    }
  };
  each_sum(c ? *c : d, [&](Word value, int shift, uint32_t& sum) { sum = c ? value >> shift : 0; });
  for (int row = 0; row < product.m; ++row) in.d[row] = sums + row * kPitch;
  multiply(warp.grid, product, in);
  each_sum(d, [](Word& value, int shift, uint32_t sum) {
    value = (shift ? value : 0) | Word(sum) << shift;
  });
}

}  // namespace simulator
