// Every trait that CUTLASS defines for its number types. What a release leaves out is not told.
#pragma once

#include <limits>
#include <type_traits>

#include "cutlass/numeric_types.h"

namespace pytest_cutlass {

struct NumberTraits {
  using TellTrait = void (*)(char const* trait, char const* type, char const* scope, double value);

  static void tell_traits(TellTrait tell) {
    using namespace cutlass;
    number<float>("f32", tell);
    number<tfloat32_t>("tf32", tell);
    number<half_t>("f16", tell);
    number<bfloat16_t>("bf16", tell);
    number<float_e4m3_t>("e4m3", tell);
    number<float_e5m2_t>("e5m2", tell);
    number<float_e2m3_t>("e2m3", tell);
    number<float_e3m2_t>("e3m2", tell);
    number<float_e2m1_t>("e2m1", tell);
    number<float_ue4m3_t>("ue4m3", tell);
    number<float_ue8m0_t>("ue8m0", tell);
    number<int32_t>("s32", tell);
    number<int8_t>("s8", tell);
    number<uint8_t>("u8", tell);
    number<int4b_t>("s4", tell);
    number<uint4b_t>("u4", tell);
    number<int2b_t>("s2", tell);
    number<uint2b_t>("u2", tell);
    zero<nv_float4_t<float_e2m1_t>>("nvfp4", tell);
    zero<mx_float4_t<float_e2m1_t>>("mxfp4", tell);
    zero<mx_float6_t<float_e2m3_t>>("mxfp6_e2m3", tell);
    zero<mx_float6_t<float_e3m2_t>>("mxfp6_e3m2", tell);
    zero<mx_float8_t<float_e4m3_t>>("mxfp8", tell);
    zero<mx_float8_t<float_e5m2_t>>("mxfp8_e5m2", tell);
  }

 private:
  template <class T>
  static void zero(char const* type, TellTrait tell) {
    tell("has_negative_zero", type, "cutlass", cutlass::has_negative_zero<T>::value);
  }

  template <class T>
  static void number(char const* type, TellTrait tell) {
    zero<T>(type, tell);
    // Unspecialised, the standard's template answers 0 to everything.
    if constexpr (std::numeric_limits<T>::is_specialized) {
      limits<std::numeric_limits<T>>(type, "std", tell);
    }
    limits<cutlass::platform::numeric_limits<T>>(type, "platform", tell);
  }

  template <class Limits>
  static void limits(char const* type, char const* scope, TellTrait tell) {
    // Each lambda can be called only if Limits is defined, and has that member.
    auto const ask = [=](char const* trait, auto read) {
      if constexpr (std::is_invocable_v<decltype(read), Limits*>) {
        tell(trait, type, scope, widen(read(static_cast<Limits*>(nullptr))));
      }
    };
#define MEMBER(trait, call) std::remove_pointer_t<decltype(of)>::trait call
#define ASK(trait, call)                                                    \
  ask(#trait, [](auto* of) -> std::decay_t<decltype(MEMBER(trait, call))> { \
    return MEMBER(trait, call);                                             \
  })
    ASK(is_signed, );
    ASK(is_integer, );
    ASK(is_exact, );
    ASK(has_infinity, );
    ASK(has_quiet_NaN, );
    ASK(digits, );
    ASK(max, ());
    ASK(lowest, ());
    ASK(min, ());
    ASK(denorm_min, ());
    ASK(epsilon, ());
    ASK(round_error, ());
    ASK(infinity, ());
    ASK(quiet_NaN, ());
#undef ASK
#undef MEMBER
  }

  template <class T>
  static double widen(T value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return static_cast<float>(value);
    }
  }
};

}  // namespace pytest_cutlass
