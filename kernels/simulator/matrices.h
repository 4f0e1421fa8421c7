// ldmatrix and stmatrix: small matrices with rows of 16 bytes, between shared memory and registers.
//
// Each of the first lanes gives the address of a row, 8 for each register. A lane holds the four
// bytes `lane % 4` of row `lane / 4`, or those of the transpose.
#pragma once

#include "memory.h"

namespace simulator {

// Calls `move(held, rows, register, lane / 4, lane % 4)` with the bytes of each lane's registers.
template <class Move>
Action on_matrices(Instruction const& instruction, Move move) {
  bool const is_load = instruction.has("ldmatrix");
  size_t const count = (instruction.first("x[124]")[1] - '0') << instruction.has("m16n16");
  return [=, space = space_of(instruction), registers = instruction.operand(!is_load, count),
          address = Address(instruction, is_load)](Warp& warp) {
    uint8_t* rows[kLanes];
    for (size_t lane = 0; lane < 8 * count; ++lane) {
      rows[lane] = shared_place(warp, space, address(warp, lane), 16)
                       .bytes(16, is_load ? Use::kRead : Use::kWrite);
    }
    for (unsigned i = 0; i < count; ++i) {
      Register& values = warp[registers[i]];
#pragma GCC unroll 32
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        move(reinterpret_cast<uint8_t*>(&values[lane]), rows, i, lane / 4, lane % 4);
      }
    }
    ++warp.grid.changes;
  };
}

template <bool IsLoad, bool IsTransposed>
Action move_halves(Instruction const& instruction) {
  return on_matrices(instruction, [](uint8_t* held, uint8_t** rows, int i, int group, int thread) {
    auto const move = [](uint8_t* held, uint8_t* stored, size_t bytes) {
      IsLoad ? std::memcpy(held, stored, bytes) : std::memcpy(stored, held, bytes);
    };
    if (!IsTransposed) return move(held, rows[8 * i + group] + 4 * thread, 4);
    for (int j = 0; j < 2; ++j) move(held + 2 * j, rows[8 * i + 2 * thread + j] + 2 * group, 2);
  });
}

// Narrow elements lie packed at the start of their row, and each gets a byte of the register.
// A transposed matrix has 16 rows, and fills two registers.
inline Action load_bytes_of_matrices(Instruction const& instruction) {
  int const bits = instruction.has("b4x16_p64") ? 4 : instruction.has("b6x16_p32") ? 6 : 8;
  return on_matrices(instruction, [=, is_transposed = instruction.has("trans")](
                                      uint8_t* held, uint8_t** rows, int i, int group, int thread) {
    for (int j = 0; j < 4; ++j) {
      held[j] = is_transposed ? unpack(rows[i / 2 * 16 + 4 * thread + j], i % 2 * 8 + group, bits)
                              : unpack(rows[8 * i + group], 4 * thread + j, bits);
    }
  });
}

// The register is laid out as the sums of mma.sync are, and its 8 columns become the rows.
inline Action store_bytes_of_matrices(Instruction const& instruction) {
  return on_matrices(instruction, [](uint8_t* held, uint8_t** rows, int i, int group, int thread) {
    for (int j = 0; j < 4; ++j) rows[8 * i + 2 * thread + j % 2][group + j / 2 * 8] = held[j];
  });
}

inline std::string const kMatrices = " sync aligned shared|shared::cta? ";

inline Rows const kMatrixRows = {
    {"ldmatrix" + kMatrices + "m8n8 x[124] b16", move_halves<true, false>},
    {"ldmatrix" + kMatrices + "m8n8 x[124] trans b16", move_halves<true, true>},
    {"stmatrix" + kMatrices + "m8n8 x[124] b16", move_halves<false, false>},
    {"stmatrix" + kMatrices + "m8n8 x[124] trans b16", move_halves<false, true>},
    {"ldmatrix" + kMatrices + "m8n16 x[124] b8x16 b4x16_p64|b6x16_p32", load_bytes_of_matrices},
    {"ldmatrix" + kMatrices + "m16n16 x[12] trans b8|b8x16 b4x16_p64|b6x16_p32?",
     load_bytes_of_matrices},
    {"stmatrix" + kMatrices + "m16n8 x[124] trans b8", store_bytes_of_matrices},
};

}  // namespace simulator
