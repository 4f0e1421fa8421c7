// The types of the voxel kernels. Their operands move as bytes, so only the multiplication and the
// rounding of the sums know the type. The tensor cores truncate a float to TF32.
#pragma once

#include "cute/arch/copy_sm75.hpp"
#include "cute/arch/copy_sm80.hpp"
#include "cute/arch/mma_sm80.hpp"
#include "cutlass/numeric_conversion.h"

namespace pytest_cutlass::voxel {

enum class Type : int { kTf32, kF16, kBf16 };

constexpr int kPiece = 16;     // bytes of one copy
constexpr int kMmaBytes = 32;  // of each row, in one mma.sync

// Four matrices of 8 rows by a piece: 16 rows of an operand, by kMmaBytes.
using Fragment = uint32_t[4];

enum class Side { kLeft, kRight };

// Which half of the rows, and of the depth, one of those matrices is. The right operand's make two
// instructions, each of which wants its registers side by side.
__device__ inline int2 place_of(int matrix, Side side) {
  return side == Side::kLeft ? int2{matrix % 2, matrix / 2} : int2{matrix / 2, matrix % 2};
}

template <class Instruction, class Value>
struct Multiplier {
  using Factor = Value;

  // Adds to a thread's four sums of 16 rows by 8 columns.
  __device__ static void add(float* sums, Fragment const& a, uint32_t b0, uint32_t b1) {
    Instruction::fma(sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2], a[3], b0, b1, sums[0],
                     sums[1], sums[2], sums[3]);
  }
  // To its eight of 16 columns.
  __device__ static void add(float* sums, Fragment const& a, Fragment const& b) {
    add(sums, a, b[0], b[1]);
    add(sums + 4, a, b[2], b[3]);
  }
};

template <class Element>
struct Mma : Multiplier<cute::SM80_16x8x8_F32TF32TF32F32_TN, cutlass::tfloat32_t> {};
template <>
struct Mma<cutlass::half_t> : Multiplier<cute::SM80_16x8x16_F32F16F16F32_TN, cutlass::half_t> {};
template <>
struct Mma<cutlass::bfloat16_t>
    : Multiplier<cute::SM80_16x8x16_F32BF16BF16F32_TN, cutlass::bfloat16_t> {};

// Calls `body` with a value of the type.
template <class Body>
void with_element(Type type, Body const& body) {
  type == Type::kTf32  ? body(float{})
  : type == Type::kF16 ? body(cutlass::half_t{})
                       : body(cutlass::bfloat16_t{});
}

// Zeros are written without a read.
__device__ inline void copy_piece(void* to, char const* from, bool exists) {
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*reinterpret_cast<uint4 const*>(from),
                                                     *static_cast<uint4*>(to), exists);
}

}  // namespace pytest_cutlass::voxel
