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
      Register& values = warp[registers[i]];
      uint8_t* const* const matrix = rows + 8 * i;
      auto const move = [=](uint8_t* held, uint8_t* stored, size_t bytes) {
        is_load ? std::memcpy(held, stored, bytes) : std::memcpy(stored, held, bytes);
      };
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        auto const held = reinterpret_cast<uint8_t*>(&values[lane]);
        unsigned const group = lane / 4, thread = lane % 4;
        if (narrow_bits) {
          for (int j = 0; j < 4; ++j) held[j] = unpack(matrix[group], 4 * thread + j, narrow_bits);
        } else if (is_transposed) {
          for (int j = 0; j < 2; ++j) move(held + 2 * j, matrix[2 * thread + j] + 2 * group, 2);
        } else {
          move(held, matrix[group] + 4 * thread, 4);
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
