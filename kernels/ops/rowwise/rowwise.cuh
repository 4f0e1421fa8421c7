// An epilogue that scales each row and each column of the sums, and the launcher of its GEMM:
// d = alpha * (scale_a[m] * (scale_b[n] * sum)) + beta * c, in fp32. The mainloop sees no scale.
#pragma once

#include "launchers/gemm/gemm_3x.cuh"
#include "ops/rowwise/overlapped.cuh"
#include "launchers/gemm/tile_order.cuh"

namespace pytest_cutlass::rowwise {

namespace fusion = cutlass::epilogue::fusion;

constexpr auto kNearest = cutlass::FloatRoundStyle::round_to_nearest;
constexpr int kAlignment = 1;  // of the scales, since a wider load would pass a ragged end

using Scalar = fusion::Sm90ScalarBroadcast<float>;
template <class Tile>
using RowScales = fusion::Sm90ColBroadcast<0, Tile, float, float,
                                           cute::Stride<cute::_1, cute::_0, int64_t>, kAlignment>;
template <class Tile>
using ColumnScales =
    fusion::Sm90RowBroadcast<0, Tile, float, float, cute::Stride<cute::_0, cute::_1, int64_t>,
                             kAlignment>;
template <class Factor, class Rest>
using Times =
    fusion::Sm90EVT<fusion::Sm90Compute<cutlass::multiplies, float, float, kNearest>, Factor, Rest>;
template <class Tile, class D, class C>
using Tree = fusion::Sm90EVT<
    fusion::Sm90Compute<cutlass::homogeneous_multiply_add, D, float, kNearest>, Scalar,
    fusion::Sm90SrcFetch<C>,
    Times<Scalar, Times<RowScales<Tile>, Times<ColumnScales<Tile>, fusion::Sm90AccFetch>>>>;

// Gives names to the tree's nested arguments.
template <class Tile, class D, class C>
struct Epilogue : Tree<Tile, D, C> {
  using Base = Tree<Tile, D, C>;
  using Base::Base;

  struct Arguments {
    float alpha, beta;
    typename RowScales<Tile>::Arguments rows;
    typename ColumnScales<Tile>::Arguments columns;

    operator typename Base::Arguments() const {
      return {{{beta}}, {}, {{{alpha}}, {rows, {columns, {}, {}}, {}}, {}}, {}};
    }
  };
};

template <class Kernel>
struct Gemm : DenseGemm<Kernel> {
  static auto arguments(GemmCall const& call, Context const& context) {
    auto arguments = DenseGemm<Kernel>::arguments(call, context);
    auto& scales = arguments.epilogue.thread;
    point(scales.rows.ptr_col, call.scale_a);
    point(scales.columns.ptr_row, call.scale_b);
    cute::get<2>(scales.rows.dCol) = call.m;
    cute::get<2>(scales.columns.dRow) = call.n;
    order_tiles<Kernel>(arguments, call);
    return arguments;
  }
};

}  // namespace pytest_cutlass::rowwise
