// The fused kernel's epilogue. A warpgroup holds a transposed tile of d. It turns a few rows at a
// time the right way round in shared memory, from where TMA takes them if d's rows are aligned.
#pragma once

#include "ops/fused/tiles.cuh"

#include "cute/arch/copy_sm90.hpp"

namespace pytest_cutlass::fused {

template <class Element>
struct Store {
  using Output = Stored<Element>;
  static constexpr int kRows = kRoundRows<Element>;
  static constexpr int kPanelColumns = kLine / sizeof(Output);  // what one TMA box is wide

  Params const& params;
  char (&buffers)[kRoundBuffers][kRoundBytes];
  int group;
  int buffer = 0;

  template <class Sums>
  __device__ void operator()(Sums const& sums, int m, int n) {
    bool const is_first = threadIdx.x % kWarpgroup == 0;
    CUTLASS_PRAGMA_UNROLL
    for (int round = 0; round < kTileM / kRows; ++round, m += kRows) {
      stage(sums, round * kRows);
      cute::tma_store_fence();
      if (is_first) {
        cute::tma_store_wait<kRoundBuffers - 2>();  // the next round's buffer has been read
      }
      cutlass::arch::NamedBarrier::sync(kWarpgroup, group);
      if (!params.has_d_map) {
        copy_out(m, n);
      } else if (is_first) {
        CUTLASS_PRAGMA_UNROLL
        for (int column = 0; column < kOwnColumns; column += kPanelColumns) {
          cute::SM90_TMA_STORE_2D::copy(&params.d, at(0, column), n + column, m);
        }
        cute::tma_store_arrive();
      }
      buffer = buffer + 1 == kRoundBuffers ? 0 : buffer + 1;
    }
  }

 private:
  __device__ Output* at(int row, int column) const {
    int const panel = column / kPanelColumns, byte = column % kPanelColumns * sizeof(Output);
    return reinterpret_cast<Output*>(buffers[buffer] + (panel * kRows + row) * kLine +
                                     (byte ^ row % 8 * kPiece));
  }

  // Of each 8 rows, a thread has four sums: rows 2 * (lane % 4) and the next, in column lane / 4
  // of its warp's 16, and then in the column 8 further on.
  template <class Sums>
  __device__ void stage(Sums const& sums, int first_row) const {
    int const lane = threadIdx.x % 32, column = threadIdx.x / 32 % kWarps * 16;
    CUTLASS_PRAGMA_UNROLL
    for (int row = 0; row < kRows; row += 16) {
      cutlass::Array<float, 8> own;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < 8; ++i) {
        own[i] = sums((first_row + row) / 2 + i);
        if constexpr (sizeof(Output) == 4) {
          *at(row + i / 4 * 8 + lane % 4 * 2 + i % 2, column + i / 2 % 2 * 8 + lane / 4) = own[i];
        }
      }
      if constexpr (sizeof(Output) == 2) {
        auto const narrow = cutlass::NumericArrayConverter<Output, float, 8>{}(own);
        auto const* const words = reinterpret_cast<uint32_t const*>(&narrow);
        Output* const piece = at(row + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8);
        cute::SM90_U16x8_STSM_T::copy(words[0], words[1], words[2], words[3],
                                      *reinterpret_cast<cute::uint128_t*>(piece));
      }
    }
  }

  __device__ void copy_out(int m, int n) const {
    Call const& call = params.call;
    int const thread = threadIdx.x % kWarpgroup, column = thread % kOwnColumns;
    int const rows = n + column < call.n ? min(kRows, call.m - m) : 0;
    auto* const d = static_cast<Output*>(call.d.data) + n + column;
    for (int row = thread / kOwnColumns; row < rows; row += kWarpgroup / kOwnColumns) {
      d[(m + row) * call.d.strides[kRow]] = *at(row, column);
    }
  }
};

}  // namespace pytest_cutlass::fused
