// Adds to the launcher of any 3.x GEMM the tensors that its fused epilogue reads.
#pragma once

#include "launchers/epilogue/tree.cuh"

#include "cutlass/epilogue/thread/activation.h"

namespace pytest_cutlass {

template <class Launcher>
struct Fused : Launcher {
  using Call = CallWithTerms<typename Launcher::Call>;

  static auto arguments(Call const& call, Context const& context) {
    auto arguments = Launcher::arguments(call, context);
    auto& fusion = arguments.epilogue.thread;
    if constexpr (std::is_base_of_v<tree::Values, std::decay_t<decltype(fusion)>>) {
      fusion.terms = call.terms;
    } else {  // one of CUTLASS's named operations
      point(fusion.bias_ptr, call.terms.bias.data);
    }
    return arguments;
  }
};

}  // namespace pytest_cutlass
