// Epilogues that are a tree of CUTLASS's visitors, with scales and zero points among the leaves.
// Each class here has such a `Node`, and fills its arguments.
#pragma once

#include "launchers/epilogue/terms.cuh"
#include "launchers/gemm/gemm_3x.cuh"

namespace pytest_cutlass::tree {

namespace fusion = cutlass::epilogue::fusion;
using cute::_0;
using cute::_1;

struct Values {
  float alpha, beta;
  Terms terms;
};

template <class Leaf>
struct Fetched {
  using Node = Leaf;
  static typename Node::Arguments arguments(Values const&) { return {}; }
};
using Sum = Fetched<fusion::Sm90AccFetch>;
template <class C>
using Source = Fetched<fusion::Sm90SrcFetch<C>>;

template <float Values::*kValue>
struct Scalar {
  using Node = fusion::Sm90ScalarBroadcast<float>;
  static Node::Arguments arguments(Values const& values) { return {{values.*kValue}}; }
};

template <class Broadcast, class Element, Tensor Terms::*kTensor>
struct Loaded {
  using Node = Broadcast;
  static auto start(Values const& values) {
    return static_cast<Element const*>((values.terms.*kTensor).data);
  }
  static int64_t batch_stride(Values const& values) {
    return (values.terms.*kTensor).strides[kBatch];
  }
};

template <class Element, Tensor Terms::*kTensor>
struct ForEachBatch : Loaded<fusion::Sm90ScalarBroadcast<Element, cute::Stride<_0, _0, int64_t>>,
                             Element, kTensor> {
  static typename ForEachBatch::Node::Arguments arguments(Values const& values) {
    return {{}, {ForEachBatch::start(values)}, {{_0{}, _0{}, ForEachBatch::batch_stride(values)}}};
  }
};

template <class Broadcast, class Element, Tensor Terms::*kTensor>
struct Vector : Loaded<Broadcast, Element, kTensor> {
  static typename Broadcast::Arguments arguments(Values const& values) {
    return {Vector::start(values), Element(0), {{}, {}, Vector::batch_stride(values)}};
  }
};

// `kAlignment` must divide the vector's length, or its last load passes the end.
template <class Tile, class Element, Tensor Terms::*kTensor, int kAlignment = 1>
using ForEachRow = Vector<
    fusion::Sm90ColBroadcast<0, Tile, Element, Element, cute::Stride<_1, _0, int64_t>, kAlignment>,
    Element, kTensor>;
template <class Tile, class Element, Tensor Terms::*kTensor, int kAlignment = 1>
using ForEachColumn = Vector<
    fusion::Sm90RowBroadcast<0, Tile, Element, Element, cute::Stride<_0, _1, int64_t>, kAlignment>,
    Element, kTensor>;

template <template <class> class Function, class Result, class Compute, class... Operands>
struct Apply {
  using Node = fusion::Sm90EVT<
      fusion::Sm90Compute<Function, Result, Compute, cutlass::FloatRoundStyle::round_to_nearest>,
      typename Operands::Node...>;
  static typename Node::Arguments arguments(Values const& values) {
    return {Operands::arguments(values)..., {}};
  }
};

template <class Factor, class Rest>
using Times = Apply<cutlass::multiplies, float, float, Factor, Rest>;
template <class Rest, class Zeros, class Sums>
using Centred =
    Apply<cutlass::minus, int, int, Rest, Apply<cutlass::multiplies, int, int, Zeros, Sums>>;
template <class Rest>
using AlphaTimes = Times<Scalar<&Values::alpha>, Rest>;
template <class Rest, class Bias>
using AlphaTimesPlus =
    Apply<cutlass::homogeneous_multiply_add, float, float, Scalar<&Values::alpha>, Rest, Bias>;
// In this form, CUTLASS leaves c alone where beta is 0.
template <class Result, class C, class Rest>
using PlusBetaC = Apply<cutlass::homogeneous_multiply_add, Result, float, Scalar<&Values::beta>,
                        Source<C>, Rest>;

// What the epilogue's builder takes.
template <class Root>
struct Epilogue : Root::Node {
  using Node = typename Root::Node;
  using Node::Node;

  struct Arguments : Values {
    operator typename Node::Arguments() const { return Root::arguments(*this); }
  };
};

}  // namespace pytest_cutlass::tree
