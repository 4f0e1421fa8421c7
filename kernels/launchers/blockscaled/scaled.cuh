// Adds scales to the launcher of a dense or sparse 3.x GEMM, under any tile scheduler: Blackwell's
// block scales of a, b and perhaps d, or the float scales of a blockwise kernel.
#pragma once

#include "launchers/gemm/gemm_3x.cuh"
#include "launchers/blockscaled/host_reference.cuh"

#include "cutlass/detail/blockwise_scale_layout.hpp"

namespace pytest_cutlass {

template <class Mainloop>
typename Mainloop::Sm1xxBlkScaledConfig scale_config(Mainloop*);
template <class Mainloop>
typename Mainloop::ScaleConfig scale_config(Mainloop*);

template <class Base>
struct ScaledCall : Base {
  void* scale_d;
  void* norm;  // one float, by which d is multiplied before it is quantised
};

template <class Launcher>
struct Scaled : Launcher {
  using Adapter = typename Launcher::Adapter;
  using Mainloop = typename Launcher::Mainloop;
  using Call = ScaledCall<typename Launcher::Call>;

  static typename Adapter::Arguments arguments(Call const& call, Context const& context) {
    using Config = decltype(scale_config(static_cast<Mainloop*>(nullptr)));
    auto arguments = Launcher::arguments(call, context);
    arguments.mainloop.layout_SFA = Config::tile_atom_to_shape_SFA(arguments.problem_shape);
    arguments.mainloop.layout_SFB = Config::tile_atom_to_shape_SFB(arguments.problem_shape);
    point(arguments.mainloop.ptr_SFA, call.scale_a);
    point(arguments.mainloop.ptr_SFB, call.scale_b);
    if constexpr (kScalesOutput<typename Adapter::Arguments>) {
      point(arguments.epilogue.thread.block_scale_factor_ptr, call.scale_d);
      point(arguments.epilogue.thread.norm_constant_ptr, call.norm);
    }
    return arguments;
  }
};

}  // namespace pytest_cutlass
