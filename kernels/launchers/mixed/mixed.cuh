// Hopper's mixed-input GEMM, whose mainloop widens and scales its first operand in registers.
// For a narrow b, the caller transposes the problem.
#pragma once

#include "launchers/epilogue/terms.cuh"
#include "launchers/gemm/gemm_3x.cuh"

namespace pytest_cutlass {

// Stands in for compute_memory_reordering_atom, whose header needs cuRAND's. Of 16 by 16
// values, each thread's eight lie together. `Values` has 8 entries for 4-bit ones, and 4 for bytes.
template <class Wide, class Atoms, class Values>
constexpr auto shuffled_atom() {
  using namespace cute;
  constexpr int kPair = size(Values{}) / 2;  // between two neighbours along K
  return Layout<Shape<Shape<_8, _2>, Shape<_2, _4, _2>>,
                Stride<Stride<_32, _1>, Stride<Int<kPair>, _8, Int<8 / kPair>>>>{};
}

// A shuffled operand is whole atoms, whose order its type does not say.
struct Narrow {
  template <class Mainloop, class Shape>
  static void fill(typename Mainloop::Arguments& mainloop, GemmCall const& call, Shape shape) {
    using Layout = decltype(mainloop.dA);
    if constexpr (cute::is_layout<Layout>::value) {
      auto const atom =
          cute::make_layout(cute::layout<0, 0>(Layout{}), cute::layout<1, 0>(Layout{}));
      mainloop.dA = cute::tile_to_shape(atom, cute::select<0, 2, 3>(shape));
    } else {
      Dense::fill<Mainloop>(mainloop, call, shape);
    }
  }
};

template <class Kernel>
using MixedGemm = Gemm3x<Kernel, Narrow>;

// Adds the scales of that operand, and the offsets that follow them.
template <class Launcher, Tensor Terms::*kScales, Tensor Terms::*kOffsets>
struct Dequantizing : Launcher {
  using Call = CallWithTerms<typename Launcher::Call>;

  static auto arguments(Call const& call, Context const& context) {
    auto arguments = Launcher::arguments(call, context);
    auto& mainloop = arguments.mainloop;
    // `can_implement` refuses a null pointer, and is asked before there are any buffers.
    auto const data = [&](Tensor const& tensor) { return call.a.data ? tensor.data : &mainloop; };
    point(mainloop.ptr_S, data(call.terms.*kScales));
    if constexpr (!std::is_void_v<typename Launcher::Mainloop::ElementZero>) {
      point(mainloop.ptr_Z, data(call.terms.*kOffsets));
    }
    set_stride(mainloop.dS, call.terms.*kScales);
    mainloop.group_size = call.terms.group_size;
    return arguments;
  }
};

}  // namespace pytest_cutlass
