// Tensor maps, and our stand-ins for the driver's two encoders. They refuse what the driver does.
//
// Where the driver's rules differ from its manual, these are the ones measured with an H100.
//
// The driver's layout of the 128 bytes is opaque, and only TMA reads them, so the layout is ours.
#pragma once

#include <algorithm>
#include <array>

#include "bits.h"

namespace simulator {

// These have the values of cuda.h's enumerations.
enum MapType : uint8_t {
  kMapU32 = 2,
  kMapS32,
  kMapF16 = 6,
  kMapF32,
  kMapBf16 = 9,
  kMapTf32 = 11,
  kMapU4 = 13,
  kMapPaddedU4,
  kMapPaddedU6,
  kMapTypes
};
enum MapSwizzle : uint8_t {
  kNoSwizzle,
  kSwizzle32,
  kSwizzle64,
  kSwizzle128,
  kSwizzle128Atom32,
  kSwizzle128Atom64 = 6
};
constexpr int kInterleave32 = 2, kInvalidValue = 1;
constexpr Word kMostBoxBytes = 228 * 1024;  // an SM's shared memory

struct TensorMap {
  static constexpr Word kMark = 0x70616d726f736e74;
  static constexpr int kMostRank = 5;

  int bits() const {
    return std::array{8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6}[type];
  }
  // Each 16 elements then take 16 bytes of shared memory.
  bool is_padded() const { return type >= kMapPaddedU4; }
  int line_bytes() const { return box[0] * (is_padded() ? 8 : bits()) / 8; }
  bool is_aligned() const {
    Word bits = address;
    for (int i = 1; i < rank; ++i) bits |= strides[i - 1];
    return bits % (interleave == kInterleave32 || is_padded() ? 32 : 16) == 0;
  }
  bool has_valid_box() const {
    for (int i = 0; i < rank; ++i) {
      if (steps[i] - 1u >= 8 || (!is_im2col && box[i] - 1u >= 256)) return false;
    }
    return box[0] * bits() % 128 == 0 &&
           (!swizzle || interleave || line_bytes() <= swizzle_bytes());
  }
  int swizzle_bytes() const { return 16 << std::min<int>(swizzle, kSwizzle128); }

  Word address;
  Word unused;  // CUTLASS clears a bit here, to work round a fault of some drivers
  Word mark;
  Word strides[kMostRank - 1];  // in bytes, from the second dimension on
  uint32_t last[kMostRank];     // each extent less 1
  uint16_t box[kMostRank];      // for im2col, the channels and the pixels
  int16_t lower[kMostRank - 2], upper[kMostRank - 2];
  uint8_t steps[kMostRank];
  uint8_t rank, type, swizzle, interleave, fills_with_nan, is_im2col;
  uint8_t is_stale;  // a kernel has changed it, and no fence has acquired it since
};
static_assert(sizeof(TensorMap) <= 128);

// What both encoders take. The box has been set.
template <bool IsBlackwell>
int encode_map(void* out, TensorMap map, uint32_t type, uint32_t rank, Word address,
               Word const* extents, Word const* strides, uint32_t const* steps, uint32_t interleave,
               uint32_t swizzle, uint32_t promotion, uint32_t fill) {
  bool valid = Word(out) % 64 == 0 && type < (IsBlackwell ? kMapTypes : kMapU4) &&
               swizzle <= (IsBlackwell ? kSwizzle128Atom64 : kSwizzle128) &&
               interleave <= kInterleave32 && promotion <= 3 &&
               fill <= (type >= kMapF16 && type < kMapU4) && (rank >= 3 || !interleave);
  if (!valid) return kInvalidValue;
  map.address = address, map.mark = TensorMap::kMark, map.rank = rank, map.type = type;
  map.swizzle = swizzle, map.interleave = interleave, map.fills_with_nan = fill;

  valid &= address < Word(1) << 57;
  Word elements = map.is_im2col ? map.box[0] * map.box[1] : 1;
  for (uint32_t i = 0; i < rank; ++i) {
    valid &= extents[i] - 1 < Word(1) << 32 && steps[i] - 1 < 8;
    map.last[i] = extents[i] - 1, map.steps[i] = steps[i];
    if (valid && !map.is_im2col) elements *= map.box[i] / steps[i];
    if (i) valid &= (map.strides[i - 1] = strides[i - 1]) < Word(1) << 40;
  }
  valid &= map.is_aligned() && map.has_valid_box() && elements * map.bits() / 8 <= kMostBoxBytes;
  if (type == kMapU4) valid &= extents[0] % 2 == 0;
  if (type == kMapPaddedU6) valid &= !interleave;
  if (map.is_padded()) {
    valid &= extents[0] % 128 == 0 && map.box[0] == 128 &&
             (!swizzle || swizzle == kSwizzle128 || swizzle == kSwizzle128Atom32 ||
              (swizzle == kSwizzle128Atom64 && type == kMapPaddedU6));
  }
  if (!valid) return kInvalidValue;
  std::memcpy(std::memset(out, 0, 128), &map, sizeof map);
  return 0;
}

template <bool IsBlackwell>
int encode_tiled(void* out, uint32_t type, uint32_t rank, Word address, Word const* extents,
                 Word const* strides, uint32_t const* box, uint32_t const* steps,
                 uint32_t interleave, uint32_t swizzle, uint32_t promotion, uint32_t fill) {
  TensorMap map{};
  if (rank < 1 || rank > TensorMap::kMostRank) return kInvalidValue;
  for (uint32_t i = 0; i < rank; ++i) {
    if (box[i] - 1 >= 256) return kInvalidValue;
    map.box[i] = box[i];
  }
  return encode_map<IsBlackwell>(out, map, type, rank, address, extents, strides, steps, interleave,
                                 swizzle, promotion, fill);
}

template <bool IsBlackwell>
int encode_im2col(void* out, uint32_t type, uint32_t rank, Word address, Word const* extents,
                  Word const* strides, int const* lower, int const* upper, uint32_t channels,
                  uint32_t pixels, uint32_t const* steps, uint32_t interleave, uint32_t swizzle,
                  uint32_t promotion, uint32_t fill) {
  TensorMap map{};
  if (rank < 3 || rank > TensorMap::kMostRank || channels - 1 >= 256 || pixels - 1 >= 1024)
    return kInvalidValue;
  Integer const corner(16 / (rank - 2), true);
  for (uint32_t i = 0; i < rank - 2; ++i) {
    bool const fits = corner.value(lower[i]) == lower[i] && corner.value(upper[i]) == upper[i];
    if (!fits || int32_t(extents[i + !interleave] + upper[i]) <= lower[i]) return kInvalidValue;
    map.lower[i] = lower[i], map.upper[i] = upper[i];
  }
  map.box[0] = channels, map.box[1] = pixels, map.is_im2col = true;
  return encode_map<IsBlackwell>(out, map, type, rank, address, extents, strides, steps, interleave,
                                 swizzle, promotion, fill);
}

}  // namespace simulator
