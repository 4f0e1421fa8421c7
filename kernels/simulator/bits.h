// Bit fields, and the integer types of PTX.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

namespace simulator {

using Word = uint64_t;

constexpr Word low_bits(int count) { return count >= 64 ? ~Word(0) : (Word(1) << count) - 1; }
constexpr Word field(Word word, int first, int count) { return word >> first & low_bits(count); }

template <class To, class From>
To bit_cast(From const& from) {
  static_assert(sizeof(To) <= sizeof(From));  // the low bytes, since the host is little-endian
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Element `index` of densely packed ones. It may read up to three bytes past the element.
inline uint32_t unpack(uint8_t const* bytes, unsigned index, unsigned bits) {
  uint32_t word;
  std::memcpy(&word, bytes + index * bits / 8, sizeof word);
  return field(word, index * bits % 8, bits);
}

// Calls `action` with the index of each set bit.
template <class Action>
void each(uint32_t mask, Action action) {
  for (; mask; mask &= mask - 1) action(__builtin_ctz(mask));
}

// Calls `action` with an element's width as a constant, so that its loops are compiled for it.
template <class Action>
void with_width(int bits, Action action) {
  switch (bits) {
    case 4: return action(std::integral_constant<int, 4>());
    case 6: return action(std::integral_constant<int, 6>());
    case 8: return action(std::integral_constant<int, 8>());
    case 16: return action(std::integral_constant<int, 16>());
    default: return action(std::integral_constant<int, 32>());
  }
}

// The bits of a register above its type's are arbitrary, so whatever reads one extends it.
struct Integer {
  Integer(int bits, bool is_signed)
      : bits(bits), mask(low_bits(bits)), sign(Word(is_signed) << (bits - 1)) {}
  // From a name such as "s32", "b16" or "pred". A float's gives its bits.
  explicit Integer(std::string const& name)
      : Integer(name == "pred" ? 1 : std::stoi(name.substr(name.find_first_of("0123456789"))),
                name[0] == 's') {}

  Word operator()(Word x) const { return ((x & mask) ^ sign) - sign; }
  __int128 value(Word x) const { return sign ? __int128(int64_t((*this)(x))) : (*this)(x); }
  bool less(Word x, Word y) const { return ((x & mask) ^ sign) < ((y & mask) ^ sign); }
  Word clamp(__int128 x) const {
    __int128 const least = -__int128(sign), most = least + mask;
    return x < least ? least : x > most ? most : x;
  }

  int bits;
  Word mask, sign;
};

}  // namespace simulator
