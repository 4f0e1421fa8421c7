// Tells a kernel of CUTLASS's 3.x API what its type leaves open until it runs.
#pragma once

#include <type_traits>

#include "abi/entry.cuh"

namespace pytest_cutlass {

template <class Format, class = void>
constexpr bool kHasEveryWidth = false;
template <class Format>
constexpr bool kHasEveryWidth<Format, std::void_t<decltype(Format::E4M3)>> = true;

// A mainloop whose types are fixed has a pointer in the format's place.
template <class Format>
void choose_type(Format& format, NarrowFloat type) {
  if constexpr (kHasEveryWidth<Format>) {
    constexpr Format kFormats[] = {Format::E4M3, Format::E5M2, Format::E3M2, Format::E2M3,
                                   Format::E2M1};
    format = kFormats[int(type)];
  } else if constexpr (std::is_enum_v<Format>) {
    format = Format::E2M1;
  }
}

template <class Mainloop, class = void>
constexpr bool kTakesTypes = false;
template <class Mainloop>
constexpr bool kTakesTypes<Mainloop, std::void_t<decltype(Mainloop::runtime_data_type_a)>> = true;

// The SMs, the clusters and the operands' types.
template <class Arguments>
void fill_choices(Arguments& arguments, Context const& context) {
  Choices const& choices = context.choices;
  auto const shape = [](int const (&sides)[2]) { return dim3(sides[0], sides[1], sides[0] > 0); };
  arguments.hw_info.sm_count = context.sm_count;
  arguments.hw_info.max_active_clusters = choices.max_active_clusters;
  arguments.hw_info.cluster_shape = shape(choices.cluster);
  arguments.hw_info.cluster_shape_fallback = shape(choices.fallback_cluster);
  if constexpr (kTakesTypes<decltype(arguments.mainloop)>) {
    choose_type(arguments.mainloop.runtime_data_type_a, choices.a);
    choose_type(arguments.mainloop.runtime_data_type_b, choices.b);
  }
}

}  // namespace pytest_cutlass
