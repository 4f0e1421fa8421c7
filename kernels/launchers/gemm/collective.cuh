// Arguments that every kernel of CUTLASS's 3.x API takes, GEMM or convolution.
#pragma once

#include "launchers/gemm/choices.cuh"

#include "cutlass/epilogue/collective/collective_builder.hpp"

namespace pytest_cutlass {

template <class Pointer>
void point(Pointer& pointer, void* data) {
  pointer = static_cast<Pointer>(data);
}

template <class Arguments, class Call>
void fill_pointers(Arguments& arguments, Call const& call) {
  point(arguments.mainloop.ptr_A, call.a.data);
  point(arguments.mainloop.ptr_B, call.b.data);
  point(arguments.epilogue.ptr_C, call.c.data);
  point(arguments.epilogue.ptr_D, call.d.data);
}

template <class Arguments, class Call>
void fill_scalars(Arguments& arguments, Call const& call) {
  using Scalar = decltype(arguments.epilogue.thread.alpha);
  arguments.epilogue.thread.alpha = Scalar(call.alpha);
  arguments.epilogue.thread.beta = Scalar(call.beta);
}

}  // namespace pytest_cutlass
