// CUTLASS's index arithmetic, by name. checks/index_arithmetic.py lists arguments and answers.
//
// Extents go in as the int that CUTLASS takes. Coordinates of CuTe layouts are 64-bit, so that only
// CUTLASS's own strides can wrap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cute/tensor.hpp"
#include "cutlass/conv/convnd_problem_shape.hpp"
#include "cutlass/detail/sm100_blockscaled_layout.hpp"
#include "cutlass/fast_math.h"
#include "cutlass/gemm/collective/builders/sm1xx_sparse_config.inl"
#include "cutlass/gemm/collective/builders/sm90_sparse_config.inl"
#include "cutlass/layout/matrix.h"
#include "cutlass/layout/pitch_linear.h"
#include "cutlass/layout/tensor.h"
#include "cutlass/util/packed_stride.hpp"

namespace pytest_cutlass {

struct IndexArithmetic {
  using Arguments = int64_t const*;
  using Tell = void (*)(int64_t answer);

  static void calculate(char const* name, Arguments arguments, Tell tell) {
    using namespace cutlass::layout;
    using cute::_0, cute::_1, cute::Stride, cute::GMMA::Major;
    struct {
      char const* name;
      void (*function)(Arguments, Tell);
    } const helpers[] = {
        {"packed_stride-t_int32", packed<Stride<int, _1, int64_t>>},
        {"packed_stride-n_int32", packed<Stride<_1, int, int64_t>>},
        {"packed_stride-t_int64", packed<Stride<int64_t, _1, int64_t>>},
        {"packed_stride-n_int64", packed<Stride<_1, int64_t, int64_t>>},
        {"packed_stride-t_grouped", packed<Stride<int64_t, _1, _0>>},
        {"packed_stride-n_grouped", packed<Stride<_1, int64_t, _0>>},
        {"conv_strides-1d", conv_strides<3>},
        {"conv_strides-2d", conv_strides<4>},
        {"conv_strides-3d", conv_strides<5>},
        {"sparse_values-sm90_t", values<Sm90<Major::K>>},
        {"sparse_values-sm90_n", values<Sm90<Major::MN>>},
        {"sparse_values-sm1xx_t", values<Sm1xx<RowMajor>>},
        {"sparse_values-sm1xx_n", values<Sm1xx<ColumnMajor>>},
        {"sparse_metadata-sm90", metadata<Sm90<Major::K>>},
        {"sparse_metadata-sm1xx", metadata<Sm1xx<RowMajor>>},
        {"scales-a_16", scales_a<16>},
        {"scales-a_32", scales_a<32>},
        {"scales-b_16", scales_b<16>},
        {"scales-b_32", scales_b<32>},
#define LAYOUT(name, Type) {"offset-" name, offset<Type>}, {"capacity-" name, capacity<Type>}
        LAYOUT("row_major", RowMajor),
        LAYOUT("column_major", ColumnMajor),
        LAYOUT("pitch_linear", PitchLinear),
        LAYOUT("contiguous", ContiguousMatrix),
        LAYOUT("row_interleaved", RowMajorInterleaved<kInterleave>),
        LAYOUT("column_interleaved", ColumnMajorInterleaved<kInterleave>),
        LAYOUT("affine", AffineRankN<2>),
        LAYOUT("affine_row_major", AffineRank2RowMajor),
        LAYOUT("affine_column_major", AffineRank2ColumnMajor),
        LAYOUT("nhwc", TensorNHWC),
        LAYOUT("nchw", TensorNCHW),
        LAYOUT("ncxhwx", TensorNCxHWx<kInterleave>),
        LAYOUT("cxrskx", TensorCxRSKx<kInterleave>),
        LAYOUT("ndhwc", TensorNDHWC),
#undef LAYOUT
        {"divmod-int32", divmod<cutlass::FastDivmod, int>},
        {"divmod-int64", divmod<cutlass::FastDivmod, int64_t>},
        {"divmod-uint64", divmod_as_on_device},
        {"ceil_div", of_two_ints<cutlass::ceil_div>},
        {"round_up", of_two_ints<cutlass::round_up>},
    };
    for (auto const& helper : helpers) {
      if (std::strcmp(helper.name, name) == 0) {
        helper.function(arguments, tell);
      }
    }
  }

 private:
  static constexpr int kInterleave = 32;

  using Value = cute::sparse_elem<2, cutlass::half_t>;
  using Metadata = cute::sparse_elem<8, uint8_t>;
  template <cute::GMMA::Major kMajor>
  using Sm90 = cutlass::Sm90GemmSparseConfig<Value, kMajor, Metadata, cute::_64>;
  template <class Layout>
  using Sm1xx = cutlass::Sm1xxGemmSparseConfig<Value, Layout, Metadata>;

  template <class Tuple>
  static void tell_each(Tuple const& tuple, Tell tell) {
    cute::for_each(cute::flatten(tuple), [=](auto each) { tell(each); });
  }

  template <class Stride>
  static void packed(Arguments of, Tell tell) {
    auto const shape = cute::make_shape(int(of[0]), int(of[1]), int(of[2]));
    tell_each(cutlass::make_cute_packed_stride(Stride{}, shape), tell);
  }

  // One packed tensor, in each role that it can have in a convolution.
  template <int kRank>
  static void conv_strides(Arguments of, Tell tell) {
    using cute::_0, cute::_1, cute::Stride, cutlass::conv::Operator;
    using Pixels = decltype(cute::tuple_repeat<kRank - 1>(int64_t{}));
    using Taps = decltype(cute::prepend(cute::tuple_repeat<kRank - 2>(int64_t{}), _1{}));
    using Problem = cutlass::conv::ConvProblemShape<Operator::kFprop, kRank - 2>;
    typename Problem::TensorExtent shape;
    std::copy_n(of, kRank, shape.begin());
    auto const strides = Problem::packed_stride_right_major(shape);
    auto const operand = [&](auto stride, Operator op) {
      tell_each(cutlass::make_cute_packed_stride(stride, strides, op), tell);
    };
    auto const output = [&](auto stride, Operator op) {
      tell_each(cutlass::make_cute_packed_stride(stride, shape, strides, op), tell);
    };
    operand(Stride<Pixels, _1>{}, Operator::kFprop);
    operand(Stride<int64_t, Taps>{}, Operator::kFprop);
    output(Stride<int64_t, _1, _0>{}, Operator::kFprop);
    operand(Stride<_1, Pixels>{}, Operator::kDgrad);
    operand(Stride<_1, Pixels>{}, Operator::kWgrad);
    operand(Stride<_1, int64_t>{}, Operator::kWgrad);
    output(Stride<int64_t, _1, _0>{}, Operator::kWgrad);
    output(Stride<int64_t, Taps, _0>{}, Operator::kWgrad);
    output(Stride<Taps, int64_t, _0>{}, Operator::kWgrad);
  }

  // From rows, K and batches, as the problem of a or of b.
  static auto problem_a(Arguments of) {
    return cute::make_shape(int(of[0]), 1, int(of[1]), int(of[2]));
  }
  static auto problem_b(Arguments of) {
    return cute::make_shape(1, int(of[0]), int(of[1]), int(of[2]));
  }

  // Where the last batch starts and ends.
  template <class Layout>
  static void last_batch(Layout const& layout, Arguments of, Tell tell) {
    tell(layout(int64_t{0}, int64_t{0}, of[2] - 1));
    tell(layout(of[0] - 1, of[1] - 1, of[2] - 1));
  }

  template <class Config>
  static void values(Arguments of, Tell tell) {
    last_batch(Config::fill_layoutA(problem_a(of)), of, tell);
  }

  template <class Config>
  static void metadata(Arguments of, Tell tell) {
    last_batch(Config::fill_layoutE(problem_a(of)), of, tell);
  }

  template <int kVector>
  static void scales_a(Arguments of, Tell tell) {
    using Config = cutlass::detail::Sm1xxBlockScaledConfig<kVector>;
    last_batch(Config::tile_atom_to_shape_SFA(problem_a(of)), of, tell);
  }

  template <int kVector>
  static void scales_b(Arguments of, Tell tell) {
    using Config = cutlass::detail::Sm1xxBlockScaledConfig<kVector>;
    last_batch(Config::tile_atom_to_shape_SFB(problem_b(of)), of, tell);
  }

  template <class Layout>
  static typename Layout::TensorCoord coordinate(Arguments of) {
    typename Layout::TensorCoord result;
    for (int axis = 0; axis < Layout::kRank; ++axis) {
      result[axis] = int(of[axis]);
    }
    return result;
  }

  // From the extents, then the coordinate.
  template <class Layout>
  static void offset(Arguments of, Tell tell) {
    tell(Layout::packed(coordinate<Layout>(of))(coordinate<Layout>(of + Layout::kRank)));
  }

  template <class Layout>
  static void capacity(Arguments of, Tell tell) {
    tell(Layout::packed(coordinate<Layout>(of)).capacity(coordinate<Layout>(of)));
  }

  template <int (*kFunction)(int, int)>
  static void of_two_ints(Arguments of, Tell tell) {
    tell(kFunction(int(of[0]), int(of[1])));
  }

  template <class Divider, class Dividend>
  static void divmod(Arguments of, Tell tell) {
    Dividend remainder;
    tell(Divider(of[1]).divmod(remainder, Dividend(of[0])));
    tell(remainder);
  }

  // On the host it simply divides. The GPU multiplies by constants that the host has worked out.
  static void divmod_as_on_device(Arguments of, Tell tell) {
    divmod<cutlass::FastDivmodU64, uint64_t>(of, tell);
    cutlass::FastDivmodU64 const divider(of[1]);
    unsigned __int128 const dividend = of[0];
    auto const high = (dividend + divider.round_up) * divider.multiplier >> 64;
    tell((divider.multiplier ? high : dividend) >> divider.shift_right);
  }
};

}  // namespace pytest_cutlass
