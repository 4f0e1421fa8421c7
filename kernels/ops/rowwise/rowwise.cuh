// An epilogue that scales each row and each column of the sums, and the launcher of its GEMM:
// d = alpha * (scale_a[m] * (scale_b[n] * sum)) + beta * c, in fp32. The mainloop sees no scale.
#pragma once

#include "launchers/epilogue/tree.cuh"
#include "ops/rowwise/overlapped.cuh"
#include "launchers/gemm/tile_order.cuh"

namespace pytest_cutlass::rowwise {

template <class Tile>
using Scaled =
    tree::Times<tree::ForEachRow<Tile, float, &Terms::scale_a>,
                tree::Times<tree::ForEachColumn<Tile, float, &Terms::scale_b>, tree::Sum>>;
template <class Tile, class D, class C>
using Epilogue = tree::Epilogue<tree::PlusBetaC<D, C, tree::AlphaTimes<Scaled<Tile>>>>;

template <class Kernel>
struct Gemm : DenseGemm<Kernel> {
  static auto arguments(GemmCall const& call, Context const& context) {
    auto arguments = DenseGemm<Kernel>::arguments(call, context);
    arguments.epilogue.thread.terms.scale_a = {call.scale_a, {call.m}};
    arguments.epilogue.thread.terms.scale_b = {call.scale_b, {call.n}};
    order_tiles<Kernel>(arguments, call);
    return arguments;
  }
};

}  // namespace pytest_cutlass::rowwise
