// One problem d = x @ pad(transform(y)). Python mirrors the call.
#pragma once

#include "abi/gemm_call.cuh"
#include "ops/fused/transforms.cuh"

namespace pytest_cutlass::fused {

constexpr int kPiece = 16;  // bytes: what TMA's addresses are multiples of

// Where y lies in the padded matrix.
struct Window {
  int top, left, rows, columns;

  __device__ bool has_row(int k) const { return unsigned(k - top) < unsigned(rows); }
  __device__ bool has_column(int n) const { return unsigned(n - left) < unsigned(columns); }
};

struct Call : GemmCall {  // a is x, b is y, and the extents are those of the padded product
  Window window;
  float border;
  int transform;  // a place in `Transforms`
};

template <class Element>
bool has_aligned_rows(Tensor const& matrix) {
  return (uintptr_t(matrix.data) | matrix.strides[kRow] * sizeof(Element)) % kPiece == 0;
}

struct Request {
  Call call;
  Context context;

  // For either strategy.
  template <class Element>
  bool is_possible() const {
    return call.m > 0 && call.n > 0 && call.k > 0 && has_aligned_rows<Element>(call.a) &&
           unsigned(call.transform) < Transforms::kCount;
  }
};

// TMA stores whole pieces, also where a row ends inside one.
template <class Element>
bool can_store_by_tma(Call const& call) {
  return has_aligned_rows<Element>(call.d) && call.n % (kPiece / sizeof(Element)) == 0;
}

inline cutlass::Status last_launch() {
  return cudaGetLastError() == cudaSuccess ? cutlass::Status::kSuccess
                                           : cutlass::Status::kErrorInternal;
}

}  // namespace pytest_cutlass::fused
