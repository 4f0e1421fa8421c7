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

constexpr int kGroup = 4;  // lanes, which make one vector of `Words`

inline Words group_of(Register const& values, int group) {
  Words words;
  std::memcpy(&words, values.lanes + kGroup * group, sizeof words);
  return words;
}

// Calls `put(register, group, codes)` with the elements that a group has along K.
template <class Put>
void each_run(Warp& warp, Operand const& fragment, int bits, int padding, Put put) {
  with_width(bits, [&](auto width) {
    constexpr int kCount = 32 / width;
    Put const own = put;  // no store can alias this copy, so its captures stay in registers
    for (size_t i = 0; i < fragment.size(); ++i) {
      Register const& values = warp[fragment[i]];
#pragma GCC unroll 8
      for (int group = 0; group < kLanes / kGroup; ++group) {
        Words const words = group_of(values, group) >> padding;
        if constexpr (kCount == 2) {
          own(i, group, Ints((words & 0xffff) | (words & 0xffff0000) << 16));
        } else {
          uint32_t codes[kGroup * kCount];
#pragma GCC unroll 32
          for (int k = 0; k < kGroup * kCount; ++k)
            codes[k] = field(words[k / kCount], k % kCount * width, width);
          own(i, group, codes);
        }
      }
    }
  });
}

// In a byte of its own, a 4-bit element has two bits of padding on either side.
inline int padding_below(Format const& type, int bits) {
  return &type == &kE2m1 && bits == 8 ? 2 : 0;
}

FOR_EACH_PROCESSOR static void read_a(Warp& warp, Operand const& fragment, Product const& product,
                                      int bits, Operands& in) {
  each_run(warp, fragment, bits, padding_below(*product.a_type, bits),
           [&in](size_t i, int group, auto const& codes) {
             store_strip(in.a[group + i % 2 * 8] + i / 2 * (sizeof codes / 4), codes);
           });
}

FOR_EACH_PROCESSOR static void read_b(Warp& warp, Operand const& fragment, Product const& product,
                                      int bits, Operands& in) {
  each_run(warp, fragment, bits, padding_below(*product.b_type, bits),
           [&in](size_t i, int group, auto const& codes) {
             constexpr size_t kSpan = sizeof codes / 4;
#pragma GCC unroll 32
             for (size_t k = 0; k < kSpan; ++k) in.b[i * kSpan + k][group] = codes[k];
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
FOR_EACH_PROCESSOR static void accumulate(Warp& warp, Product const& product, Operands& in,
                                          Operand const* c, Operand const& d) {
  constexpr int kPitch = Product::kColumns + 16;
  uint32_t sums[16 * kPitch];
  bool const is_packed = product.d_type->bits == 16;
  // A lane has two neighbours of a row, in two registers or in the halves of one.
  auto const each_pair = [&](Operand const& fragment, auto action) {
    for (size_t i = 0; i < fragment.size() << is_packed; i += 2) {
      Register &left = warp[fragment[i >> is_packed]],
               &right = warp[fragment[(i + 1) >> is_packed]];
      uint32_t* const first = sums + i / 2 % 2 * 8 * kPitch + i / 4 * 8;
#pragma GCC unroll 8
      for (int group = 0; group < kLanes / kGroup; ++group)
        action(left, right, group, first + group * kPitch);
    }
  };
  each_pair(c ? *c : d, [=](Register const& left, Register const& right, int group, uint32_t* row) {
    Words const pairs =
        (group_of(left, group) & UINT32_MAX) | group_of(right, group) >> 16 * is_packed << 32;
    store_strip(row, c ? pairs : Words{});
  });
  for (int row = 0; row < product.m; ++row) in.d[row] = sums + row * kPitch;
  multiply(warp.grid, product, in);
  each_pair(d, [=](Register& left, Register& right, int group, uint32_t const* row) {
    Words const pairs = Words(load_strip(row));
    store_strip(right.lanes + kGroup * group, pairs >> 32);
    store_strip(left.lanes + kGroup * group,
                is_packed ? (pairs & 0xffff) | pairs >> 32 << 16 : pairs & UINT32_MAX);
  });
}

}  // namespace simulator
