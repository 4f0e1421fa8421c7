// tcgen05's two descriptors: of a matrix in shared memory, and of an MMA's shape and types.
#pragma once

#include <map>

#include "descriptors.h"
#include "tensor_core.h"

namespace simulator {

inline SharedMatrix tcgen05_matrix(Word descriptor) {
  int const mode = descriptor >> 61, bytes = std::array{16, 128, 128, 0, 64, 0, 32, 0}[mode];
  if (!bytes || field(descriptor, 46, 3) != 1)
    fail("illegal instruction: its matrix descriptor is ", Hex{descriptor});
  return {descriptor, Word(7) << 61 | Word(7) << 46, {bytes, mode == 1}};
}

// What the opcode's .kind says.
struct Kind {
  std::array<Format const*, 8> inputs;  // by their codes in the descriptor
  std::array<Format const*, 4> outputs;
  int spacing;     // the bits that an element takes in shared memory
  uint32_t known;  // the descriptor's bits that have a meaning
};

inline Kind const& kind_of(std::string const& name) {
  constexpr std::array<Format const*, 8> kBytes = {&kE4m3, &kE5m2, nullptr, &kE2m3, &kE3m2, &kE2m1};
  static std::map<std::string, Kind> const kinds = {
      {"kind::f16", {{&kF16, &kBf16}, {&kF16, &kF32}, 16, 0x1f7fffb7}},
      {"kind::tf32", {{nullptr, nullptr, &kTf32}, {nullptr, &kF32}, 32, 0x1f7fffb7}},
      {"kind::f8f6f4", {kBytes, {&kF16, &kF32}, 8, 0x1f7fffb7}},
      {"kind::i8", {{&kU8, &kS8}, {nullptr, nullptr, &kS32}, 8, 0x1f7f9fbf}},
      {"kind::mxf8f6f4", {kBytes, {}, 8, 0x78ffffb4}},
      {"kind::mxf4", {{nullptr, &kE2m1}, {}, 4, 0x78fe6fb4}},
      {"kind::mxf4nvf4", {{nullptr, &kE2m1}, {}, 4, 0x78fe6fb4}},
  };
  return kinds.at(name);
}

struct MmaDescriptor {
  // `scales` are those in a row of a, and `blocks` is 2 for a pair.
  MmaDescriptor(uint32_t word, Kind const& kind, bool is_sparse, int scales, int blocks)
      : m(field(word, 24, 5) * 16),
        n(field(word, 17, 6) * 8),
        selector(field(word, 0, 2)),
        scale_a_byte(field(word, 29, 2)),
        scale_b_byte(field(word, 4, 2)) {
    if (uint32_t const unknown = word & ~kind.known) {
      not_simulated("bit ", __builtin_ctz(unknown), " of an instruction descriptor");
    }
    auto const require = [=](bool holds, char const* what) {
      if (!holds) fail("illegal instruction: its descriptor ", Hex{word}, " has invalid ", what);
    };
    product.a_type = kind.inputs[field(word, 7, 3)],
    product.b_type = kind.inputs[field(word, 10, 3)];
    product.d_type = scales ? &kF32 : kind.outputs[field(word, 4, 2)];
    product.scale_type = field(word, 23, 1) ? &kUe8m0 : &kUe4m3;
    require(product.a_type && product.b_type && product.d_type, "types");
    require((m == 64 * blocks || m == 128 * blocks) && n && n <= 256 && n % (8 * blocks) == 0,
            "extents");
    require(field(word, 2, 1) == is_sparse && selector <= (kind.spacing > 8), "sparsity");
    if (scales) {
      require(scale_a_byte % scales == 0 && scale_b_byte % scales == 0, "scale selectors");
      require(scales == 4 || product.scale_type == &kUe8m0, "scales");
    }
    product.k = 256 / kind.spacing, product.depth = product.k << is_sparse, product.scales = scales;
    product.adder = kind.spacing == 4 ? kPackedAdder : adder_of(100, kind.spacing, *product.d_type);
    product.negates = field(word, 13, 1) != field(word, 14, 1),
    product.saturates = field(word, 3, 1);
    a = {product.a_type->bits, kind.spacing, bool(field(word, 15, 1))};
    b = {product.b_type->bits, kind.spacing, bool(field(word, 16, 1))};
  }

  int m, n;  // of the whole instruction
  int selector, scale_a_byte, scale_b_byte;
  Product product{};  // without its m and n
  Elements a, b;
};

}  // namespace simulator
