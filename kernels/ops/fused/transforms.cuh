// The elementwise functions of the fused-input GEMM. Each works in fp32.
#pragma once

#include "cutlass/functional.h"
#include "cutlass/numeric_conversion.h"

namespace pytest_cutlass::fused {

struct Identity {
  __device__ static float of(float y) { return y; }
};

struct Exp {
  __device__ static float of(float y) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(y * float(M_LOG2E)));
    return power;
  }
};

struct Relu {  // which keeps a NaN
  __device__ static float of(float y) { return cutlass::maximum<float, true>{}(y, 0); }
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

template <class Element>
__device__ float widened(uint32_t word, int index) {
  if constexpr (std::is_same_v<Element, cutlass::bfloat16_t>) {  // a cast takes two instructions
    return __uint_as_float(index ? word & 0xffff0000 : word << 16);
  } else {
    return float(reinterpret_cast<Stored<Element>*>(&word)[index]);
  }
}

// One word of stored elements, each rounded to nearest even after the transform.
template <class Element, class Transform>
__device__ uint32_t transformed(uint32_t word) {
  constexpr int kCount = 4 / sizeof(Element);
  if constexpr (std::is_same_v<Transform, Identity> && std::is_same_v<Element, Stored<Element>>) {
    return word;
  } else {
    cutlass::Array<float, kCount> results;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      results[i] = Transform::of(widened<Element>(word, i));
    }
    auto const narrow = cutlass::NumericArrayConverter<Element, float, kCount>{}(results);
    return reinterpret_cast<uint32_t const&>(narrow);
  }
}

}  // namespace pytest_cutlass::fused
