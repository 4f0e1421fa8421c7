// mma.sync: a warp multiplies matrices that are in its registers.
#pragma once

#include "fragments.h"

namespace simulator {

// A register of scales, with the operand that chooses its first byte and the lanes of each group.
struct ScaleFragment {
  template <class Put>
  void read(Warp& warp, int scales, int holders, Put put) const {
    uint16_t const byte = warp.uniform(selectors[0]), thread = warp.uniform(selectors[1]);
    if (byte % scales || byte > 3 || thread >= 4 / holders) {
      fail("illegal instruction: its scale selectors are ", byte, " and ", thread);
    }
    for (int line = 0; line < 8 * holders; ++line) {
      Word const word = warp[values][line % 8 * 4 + thread * holders + line / 8];
      for (int i = 0; i < scales; ++i) put(line, i, field(word, 8 * (byte + i), 8));
    }
  }
  Slot values = 0;
  Operand selectors;
};

inline Action mma_sync(Instruction const& instruction) {
  Product form = product_of(instruction);
  bool const is_sparse = form.k != form.depth, is_packed = instruction.has("kind::mxf4*");
  int const bits = is_packed ? 4 : instruction.has("kind::*") ? 8 : form.a_type->bits;
  if (instruction.types()[3] != instruction.type() || form.k > Product::kStored)
    not_simulated(instruction.opcode);
  size_t const sums = form.m * form.n * form.d_type->bits / 32 / kLanes;
  Operand const d = instruction.operand(0, sums), c = instruction.operand(3, sums);
  Operand const a = instruction.operand(1, form.m * form.k * bits / 32 / kLanes);
  Operand const b = instruction.operand(2, form.n * form.depth * bits / 32 / kLanes);
  Slot const metadata = is_sparse ? instruction.slot(4) : 0,
             selector = is_sparse ? instruction.slot(5) : 0;
  ScaleFragment scale_a, scale_b;
  if (instruction.has("block_scale")) {
    int const first = is_sparse ? 6 : 4;
    scale_a = {instruction.slot(first), instruction.operand(first + 1, 2)};
    scale_b = {instruction.slot(first + 2), instruction.operand(first + 3, 2)};
    form.scales = instruction.has("scale_vec::4X") ? 4 : is_packed ? 2 : 1;
    form.scale_type = &format_of(instruction.types()[4]);
  }
  bool const is_adas = instruction.has("e4m3|e5m2") && !instruction.has("kind::*");
  return [=](Warp& warp) {
    int const capability = warp.grid.job.capability;
    if (is_adas && capability != 89 && capability < 120)
      not_simulated("Ada's fp8 mma.sync on a GPU that lacks it");
    Product product = form;
    product.adder = is_packed ? kPackedAdder : adder_of(capability, bits, *form.d_type);
    Operands& in = operands;
    read_a(warp, a, product, bits, in);
    read_b(warp, b, product, bits, in);
    if (is_sparse) read_metadata(warp[metadata], warp.uniform(selector), product, bits, in);
    if (product.scales) {
      scale_a.read(warp, product.scales, 2,
                   [&](int row, int i, uint32_t code) { in.scale_a[row][i] = code; });
      scale_b.read(warp, product.scales, 1,
                   [&](int column, int i, uint32_t code) { in.scale_b[i][column] = code; });
    }
    accumulate(warp, product, in, &c, d);
  };
}

// A chain of fused multiply-adds along K.
inline Action mma_sync_doubles(Instruction const& instruction) {
  Operand const d = instruction.operand(0), b = instruction.operand(2),
                c = instruction.operand(3, d.size());
  Operand const a = instruction.operand(1, b.size() * d.size() / 2);
  return [=](Warp& warp) {
    Register sums[4];
    for (size_t i = 0; i < d.size(); ++i) {
      for (int lane = 0; lane < kLanes; ++lane) {
        double sum = bit_cast<double>(warp[c[i]][lane]);
        for (size_t k = 0; k < 4 * b.size(); ++k) {
          Word const x = warp[a[k / 4 * d.size() / 2 + i / 2]][lane / 4 * 4 + k % 4];
          Word const y = warp[b[k / 4]][(lane % 4 * 2 + i % 2) * 4 + k % 4];
          sum = std::fma(bit_cast<double>(x), bit_cast<double>(y), sum);
        }
        sums[i][lane] = bits_of(sum);
      }
    }
    for (size_t i = 0; i < d.size(); ++i) warp[d[i]] = sums[i];
    warp.grid.steps += d.size() * 4 * b.size();
  };
}

inline std::string const kMmaSync = "mma sync aligned row col sp|sp::ordered_metadata? ";
inline std::string const kNarrow = " e4m3|e5m2|e3m2|e2m3|e2m1";

inline Rows const kMmaSyncRows = {
    {kMmaSync + "m16n8k* f16|f32 f16|bf16|tf32 f16|bf16|tf32 f16|f32", mma_sync},
    {kMmaSync + "m16n8k*|m8n8k* satfinite? s32 [su][48] [su][48] s32", mma_sync},
    {kMmaSync + "m16n8k* kind::f8f6f4? f16|f32" + kNarrow + kNarrow + " f16|f32", mma_sync},
    {kMmaSync +
         "m16n8k* kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4 block_scale scale_vec::[124]X? f32" +
         kNarrow + kNarrow + " f32 ue8m0|ue4m3",
     mma_sync},
    {"mma sync aligned row col m8n8k4|m16n8k* rn? f64 f64 f64 f64", mma_sync_doubles},
};

}  // namespace simulator
