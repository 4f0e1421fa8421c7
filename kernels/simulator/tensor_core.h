// What the three kinds of matrix instruction share: each GPU's adder, and sparse metadata.
#pragma once

#include "machine.h"
#include "sums.h"

namespace simulator {

// For operands that take `bits` each, outside the 4-bit kinds.
inline Adder adder_of(int capability, int bits, Format const& d) {
  bool const is_ampere = capability < 90;  // or Ada
  int const block = (is_ampere ? 128 : 256) / bits;
  int const least_exponent = (&d == &kF16 ? -21 : -133) + is_ampere;
  if (bits == 8 && capability < 100) return {block, 13, 13, least_exponent};
  return {block, is_ampere ? 24 : 25, 23, least_exponent};
}

// `nibble(row, chunk)` holds the places of a chunk's two stored units among its four. A unit is one
// element, except that it is two 4-bit ones, and half of a 32-bit one.
//
// Codes that the ISA leaves undefined are read the same way. Kernels have them beside zeros, where
// TMA has filled both.
template <class Nibble>
void place_sparsely(Product const& product, Operands& in, int bits, Nibble nibble) {
  with_width(bits, [&, m = product.m, k = product.k](auto width) {
    constexpr int kStored = width == 32 ? 1 : width == 4 ? 4 : 2;  // in a chunk
    for (int row = 0; row < m; ++row) {
      for (int chunk = 0; chunk < k / kStored; ++chunk) {
        Word const code = nibble(row, chunk);
        for (int i = 0; i < kStored; ++i) {
          int const unit = field(code, 2 * (2 * i / kStored), 2);
          in.places[row][chunk * kStored + i] =
              2 * chunk * kStored + unit * kStored / 2 + (kStored == 4 ? i % 2 : 0);
        }
      }
    }
  });
}

// The budget counts a product as a lane's share of an instruction.
inline void multiply(Grid& grid, Product const& product, Operands const& in) {
  multiply(product, in);
  grid.steps += product.m * product.n * product.k / kLanes;
  ++grid.changes;
}

}  // namespace simulator
