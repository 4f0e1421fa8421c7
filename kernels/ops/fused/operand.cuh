// One thread's part of wgmma's register operand: picked out of y's rows, transformed and padded.
//
// An instruction takes four words from each thread. A word has one element, or two neighbours
// along K. The odd words are 8 columns on, and the last two are 16 bytes further along K.
#pragma once

#include "ops/fused/tiles.cuh"

#include "cute/arch/copy_sm75.hpp"
#include "cute/arch/mma_sm90_gmma.hpp"

namespace pytest_cutlass::fused {

using Words = cutlass::Array<uint32_t, 4>;

template <class Element, class Transform, bool IsAligned>
class Operand {
  static constexpr int kPacked = 4 / sizeof(Element), kHalfK = kPiece / sizeof(Element);
  static constexpr bool kTransposesPieces = IsAligned && kPacked == 2;  // as ldmatrix can

 public:
  static constexpr int kStepK = 2 * kHalfK;

  __device__ explicit Operand(Params const& params) : call_(params.call) {
    cutlass::Array<Element, kPacked> borders;
    borders.fill(cutlass::NumericConverter<Element, float>{}(call_.border));
    border_ = reinterpret_cast<uint32_t&>(borders);
    int const lane = threadIdx.x % 32;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kPacked; ++i) {
      // Whatever the pitch, rows that are `kHalfK` apart start at the same place in a piece.
      int const row = kTransposesPieces ? lane / 16 * 8 + lane % 8 : own_k_ + i;
      int const column = kTransposesPieces ? threadIdx.x / 32 * 16 + (lane & 8) : own_column_;
      int const start = params.address<Element>(row, 0) & (kPiece - 1);
      offsets_[i] = row * kRowBytes<Element> + start + column * sizeof(Element);
    }
  }

  __device__ void start_tile(int n) {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < 2; ++i) {
      in_columns_[i] = call_.window.has_column(n + own_column_ + 8 * i) ? ~0u : 0;
      cute::warpgroup_fence_operand(in_columns_[i]);  // or the compiler branches around each word
    }
  }

  // From an instruction's rows in shared memory.
  __device__ Words fetch(char const* rows) const {
    Words words;
    if constexpr (kTransposesPieces) {
      cute::SM75_U16x8_LDSM_T::copy(*reinterpret_cast<cute::uint128_t const*>(rows + offsets_[0]),
                                    words[0], words[1], words[2], words[3]);
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < 4; ++i) {
        auto const at = [&](int offset) {
          offset += i / 2 * kHalfK * kRowBytes<Element> + i % 2 * 8 * sizeof(Element);
          return *reinterpret_cast<cute::uint_byte_t<sizeof(Element)> const*>(rows + offset);
        };
        uint32_t const first = at(offsets_[0]);
        words[i] = kPacked == 1 ? first : __byte_perm(first, at(offsets_[kPacked - 1]), 0x5410);
      }
    }
    return words;
  }

  // For the instruction that starts at row `k`. Unless it `IsAtEdge`, all its rows are y's.
  template <bool IsAtEdge>
  __device__ uint32_t word(Words const& fetched, int k, int index) const {
    uint32_t of_y = IsAligned ? ~0u : in_columns_[index % 2], outside = border_;
    if constexpr (IsAtEdge) {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kPacked; ++i) {
        int const row = k + index / 2 * kHalfK + own_k_ + i;
        uint32_t const others = ~(~0u >> (32 - 32 / kPacked) << 16 * i);
        of_y &= call_.window.has_row(row) ? ~0u : others;
        outside &= row < call_.k ? ~0u : others;  // x is zero there, but a border may be infinite
      }
    }
    return transformed<Element, Transform>(fetched[index]) & of_y | outside & ~of_y;
  }

 private:
  Call const& call_;
  int const own_k_ = threadIdx.x % 4 * kPacked;
  int const own_column_ = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  int offsets_[kPacked];
  uint32_t border_;
  uint32_t in_columns_[2];  // all ones or none
};

}  // namespace pytest_cutlass::fused
