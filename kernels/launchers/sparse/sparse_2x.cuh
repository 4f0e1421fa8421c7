// sm80's sparse GEMM: a multistage cp.async pipeline that feeds mma.sp. It has no batches.
// Its metadata is a matrix of 16-bit or 32-bit words, reordered for ldmatrix.
#pragma once

#include "launchers/sparse/sparse.cuh"

#include <vector>

#include "cutlass/gemm/device/gemm_sparse.h"
#include "cutlass/util/host_reorder.h"

namespace pytest_cutlass {

template <class Gemm>
struct Sparse2x {
  struct Adapter : Gemm {};
  using Call = GemmCall;
  using Word = typename Gemm::ElementE;
  static constexpr int shared_bytes = sizeof(typename Gemm::GemmKernel::SharedStorage);
  static constexpr int kColumnsAWord = Gemm::kSparse * Gemm::kElementsPerElementE;

  template <class Ref>
  static Ref reference(Tensor const& tensor) {
    bool const row_major = std::is_same_v<typename Ref::Layout, cutlass::layout::RowMajor>;
    return {static_cast<typename Ref::Element*>(tensor.data),
            typename Ref::Layout(tensor.strides[row_major ? kRow : kColumn])};
  }

  static typename Gemm::Arguments arguments(Call const& call, Context const&) {
    using Scalar = typename Gemm::EpilogueOutputOp::ElementCompute;
    return {{call.m, call.n, call.k},
            reference<typename Gemm::TensorRefA>(call.a),
            reference<typename Gemm::TensorRefB>(call.b),
            reference<typename Gemm::TensorRefC>(call.c),
            reference<typename Gemm::TensorRefD>(call.d),
            {static_cast<Word*>(call.metadata),
             Gemm::LayoutE::packed({call.m, call.k / kColumnsAWord})},
            {Scalar(call.alpha), Scalar(call.beta)},
            call.slices};
  }

  // CUTLASS states the order only as a function that moves words, so each word holds its own
  // index. That takes two passes of 16 bits.
  static void locate(Call const& call, Places places) {
    auto const arguments = Sparse2x::arguments(call, {});
    int const words = call.k / kColumnsAWord;
    size_t const count = size_t(call.m) * words;
    std::vector<Word> plain(count), reordered(count);
    std::vector<size_t> origins(count), offsets(count);
    for (int shift : {0, 16}) {
      for (size_t i = 0; i < count; ++i) plain[i] = uint16_t(i >> shift);
      cutlass::reorder_meta(
          cutlass::make_TensorRef(reordered.data(), arguments.ref_E.layout()),
          cutlass::make_TensorRef(plain.data(), cutlass::layout::RowMajor(words)),
          {call.m, call.n, words});
      for (size_t i = 0; i < count; ++i) origins[i] |= size_t(reordered[i]) << shift;
    }
    for (size_t i = 0; i < count; ++i) offsets[origins[i]] = i;

    constexpr int kNibbles = 2 * sizeof(Word);
    for (Place& place : places) {
      int const row = place.row, column = place.column;
      place.value = arguments.ref_A.offset({row, column / Gemm::kSparse});
      place.metadata = kNibbles * offsets[size_t(row) * words + column / kColumnsAWord] +
                       kNibbles * (column % kColumnsAWord) / kColumnsAWord;
    }
  }
};

}  // namespace pytest_cutlass
