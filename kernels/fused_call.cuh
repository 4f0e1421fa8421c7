// One problem d = x @ pad(transform(y)), and the transforms. launch/fused_gemm.py mirrors the call.
#pragma once

#include "gemm_call.cuh"

#include "cutlass/functional.h"
#include "cutlass/numeric_conversion.h"

namespace pytest_cutlass::fused {

constexpr int kPiece = 16;  // bytes: what TMA's and cp.async's addresses are multiples of

// Where y lies in the padded matrix.
struct Window {
  int top, left, rows, columns;

  __device__ bool has_row(int k) const { return unsigned(k - top) < unsigned(rows); }
  __device__ bool has_rows(int first, int last) const { return has_row(first) && has_row(last); }
  __device__ bool has_column(int n) const { return unsigned(n - left) < unsigned(columns); }
};

struct Call : GemmCall {  // a is x, b is y, and the extents are those of the padded product
  Window window;
  float border;
  int transform;  // 0 for none, or else a place in `Transforms`
};

struct Identity {
  __device__ static float of(float y) { return y; }
};

// Within 2^-16 wherever the result is a normal number: the argument's rounding dominates.
struct Exp {
  __device__ static float of(float y) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(y * float(M_LOG2E)));
    return power;
  }
};

struct Relu {
  __device__ static float of(float y) { return cutlass::maximum<float, true>{}(y, 0); }  // keeps NaN
};

struct Sigmoid {
  __device__ static float of(float y) { return __fdividef(1, 1 + Exp::of(-y)); }
};

template <class... Each>
struct List {
  static constexpr int kCount = sizeof...(Each);

  template <class Action>
  static void visit(int place, Action action) {
    int count = 0;
    ((count++ == place ? action(Each{}) : void()), ...);
  }
};

// In the order of operations/transforms.py.
using Transforms = List<Identity, Exp, Relu, Sigmoid>;

// As memory holds an operand: tf32 is a float until it is rounded for the tensor cores.
template <class Element>
using Stored = std::conditional_t<sizeof(Element) == 4, float, Element>;

// The transform works in fp32, and its result is rounded to nearest even.
template <class Element, class Transform, int Count>
__device__ cutlass::Array<Element, Count> transformed(cutlass::Array<Stored<Element>, Count> y) {
  if constexpr (std::is_same_v<Transform, Identity> && std::is_same_v<Element, Stored<Element>>) {
    return y;
  } else {
    cutlass::Array<float, Count> wide;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Count; ++i) {
      wide[i] = Transform::of(float(Stored<Element>(y[i])));
    }
    return cutlass::NumericArrayConverter<Element, float, Count>{}(wide);
  }
}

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

inline cutlass::Status last_launch() {
  return cudaGetLastError() == cudaSuccess ? cutlass::Status::kSuccess
                                           : cutlass::Status::kErrorInternal;
}

}  // namespace pytest_cutlass::fused
