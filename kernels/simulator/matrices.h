// ldmatrix and stmatrix: matrices of 8 rows of 16 bytes, between shared memory and registers.
//
// Lanes 8i to 8i + 7 give the addresses of the rows of matrix i. A lane holds the four bytes
// `lane % 4` of row `lane / 4`, or those of the transpose.
#pragma once

#include "memory.h"

namespace simulator {

inline Action move_matrices(Instruction const& instruction) {
  bool const is_load = instruction.has("ldmatrix"), is_transposed = instruction.has("trans");
  // Narrow elements lie packed at the start of their row, and each gets a byte of the register.
  int const narrow_bits = instruction.has("b4x16_p64") ? 4 : instruction.has("b6x16_p32") ? 6 : 0;
  size_t const count = instruction.first("x[124]")[1] - '0';
  return [=, space = space_of(instruction), registers = instruction.operand(!is_load, count),
          address = Address(instruction, is_load)](Warp& warp) {
    uint8_t* rows[kLanes];
    for (size_t lane = 0; lane < 8 * count; ++lane) {
      rows[lane] = shared_place(warp, space, address(warp, lane), 16)
                       .bytes(16, is_load ? Use::kRead : Use::kWrite);
    }
    for (size_t i = 0; i < count; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) {
        auto const held = reinterpret_cast<uint8_t*>(&warp[registers[i]][lane]);
        int const group = lane / 4, thread = lane % 4;
        if (narrow_bits) {
          for (int j = 0; j < 4; ++j)
            held[j] = unpack(rows[8 * i + group], 4 * thread + j, narrow_bits);
          continue;
        }
        for (int half = 0; half < 2; ++half) {
          int const along = 2 * thread + half;
          uint8_t* const stored =
              is_transposed ? rows[8 * i + along] + 2 * group : rows[8 * i + group] + 2 * along;
          is_load ? std::memcpy(held + 2 * half, stored, 2)
                  : std::memcpy(stored, held + 2 * half, 2);
        }
      }
    }
    ++warp.grid.changes;
  };
}

inline Rows const kMatrixRows = {
    {"ldmatrix|stmatrix sync aligned m8n8 x[124] trans? shared|shared::cta? b16", move_matrices},
    {"ldmatrix sync aligned m8n16 x[124] shared|shared::cta? b8x16 b4x16_p64|b6x16_p32",
     move_matrices},
};

}  // namespace simulator
