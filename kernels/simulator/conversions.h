// cvt, between integers and floating-point formats of every width.
#pragma once

#include "formats.h"
#include "lanes.h"

namespace simulator {

inline Rounding rounding_of(Instruction const& instruction) {
  return instruction.has("rna")      ? Rounding::kNearestAway
         : instruction.has("rz|rzi") ? Rounding::kTowardZero
         : instruction.has("rm|rmi") ? Rounding::kDown
         : instruction.has("rp|rpi") ? Rounding::kUp
                                     : Rounding::kNearestEven;
}

// One side of a conversion, of a floating-point type.
struct Real {
  Real(Instruction const& instruction, int side)
      : format(instruction.types()[side] == "f64" ? nullptr
                                                  : &format_of(instruction.types()[side])),
        rounding(rounding_of(instruction)),
        saturates(instruction.has("satfinite")),
        flushes(instruction.has("ftz") && format == &kF32) {}

  double read(Word x) const {
    if (format != &kF32) return format ? decode(*format, x) : bit_cast<double>(x);
    return flushes ? flush_subnormal(bit_cast<float>(x)) : bit_cast<float>(x);
  }
  Word write(double x) const {
    Word const code = format ? encode(*format, x, rounding, saturates) : bits_of(x);
    return flushes ? bits_of(flush_subnormal(bit_cast<float>(code))) : code;
  }
  // Where the upper element of a pair starts. A 6-bit one takes a byte.
  int spacing() const { return format->bits == 6 ? 8 : format->bits; }

  Format const* format;  // null for f64
  Rounding rounding;
  bool saturates, flushes;
};

inline Action integer_to_integer(Instruction const& instruction) {
  Integer const to(instruction.types()[0]), from(instruction.types()[1]);
  if (!instruction.has("sat")) return lanewise<1>(instruction, [=](Word a) { return to(from(a)); });
  return lanewise<1>(instruction, [=](Word a) { return to.clamp(from.value(a)); });
}

inline Action integer_to_real(Instruction const& instruction) {
  Real const to(instruction, 0);
  if (!to.format && !instruction.has("rn")) not_simulated(instruction.opcode);
  return lanewise<1>(instruction, [=, from = Integer(instruction.types()[1])](Word a) {
    __int128 value = from.value(a);
    // A double would round such a value a first time, so what it cannot hold becomes a sticky bit.
    if (to.format && (value >= 1ll << 53 || value < -(1ll << 53)) && value & 0x7ff) {
      value = (value & ~__int128(0x7ff)) | 0x800;
    }
    return to.write(double(value));
  });
}

inline Action real_to_integer(Instruction const& instruction) {
  return lanewise<1>(instruction,
                     [to = Integer(instruction.type()), from = Real(instruction, 1)](Word a) {
                       double const whole = round_to_integer(from.read(a), from.rounding);
                       // The ISA's table: NaN gives 0, or the top bit alone where either type has
                       // 64 bits.
                       if (std::isnan(whole))
                         return Word(to.bits == 64 || !from.format) << (to.bits - 1);
                       return to.clamp(__int128(std::clamp(whole, -0x1p65, 0x1p65)));
                     });
}

// Of two sources for a pair, the first is the upper element.
inline Action real_to_real(Instruction const& instruction) {
  Real const to(instruction, 0), from(instruction, 1);
  bool const is_whole = instruction.has("r[nzmp]i"), is_relu = instruction.has("relu");
  auto const one = [=, is_clamped = instruction.has("sat")](Word a) {
    double const x = is_whole ? round_to_integer(from.read(a), to.rounding) : from.read(a);
    if (is_clamped) return to.write(x > 0 ? std::min(x, 1.0) : 0);  // and NaN gives 0
    return to.write(is_relu && x <= 0 ? 0 : x);
  };
  auto const two = [=](Word upper, Word lower) { return one(upper) << to.spacing() | one(lower); };
  if (!is_pair(instruction.types()[0])) return lanewise<1>(instruction, one);
  if (!is_pair(instruction.types()[1])) return lanewise<2>(instruction, two);
  return lanewise<1>(instruction, [=](Word a) { return two(a >> from.spacing(), a); });
}

// Two saturated integers, below as much of a third operand as fits.
inline Action pack_integers(Instruction const& instruction) {
  return lanewise<3>(instruction, [to = Integer(instruction.type())](Word a, Word b, Word rest) {
    auto const narrow = [=](Word x) { return to.clamp(int32_t(x)) & to.mask; };
    return (rest << to.bits | narrow(a)) << to.bits | narrow(b);
  });
}

inline Action between_kinds(Instruction const& instruction) {
  bool const is_to_integer = is_among(instruction.type(), "[su]*");
  return is_to_integer ? real_to_integer(instruction) : integer_to_real(instruction);
}

inline std::string const kConvertedIntegers = " [su]8|[su]16|[su]32|[su]64";
inline std::string const kReals = " f16|bf16|f32|f64";
inline std::string const kRealsOrPairs = kReals + "|tf32|f16x2|bf16x2|e[2-5]m[1-3]x2|ue8m0x2";

inline Rows const kConversionRows = {
    {"cvt sat?" + kConvertedIntegers + kConvertedIntegers, integer_to_integer},
    {"cvt r[nzmp]" + kReals + kConvertedIntegers, between_kinds},
    {"cvt r[nzmp]i ftz? sat?" + kConvertedIntegers + kReals, between_kinds},
    {"cvt r[nzmp]|r[nzmp]i|rna? ftz? satfinite? relu?" + kRealsOrPairs + kRealsOrPairs,
     real_to_real},
    {"cvt r[nzmp]? ftz? sat f16|f32|f64 f16|f32|f64", real_to_real},
    {"cvt pack sat [su][48] s32 b32", pack_integers},
};

}  // namespace simulator
