// A voxel grid: leaves of 8x8x8 sites with a bit for each, found through a hash table.
//
// A voxel's position is the count of set bits before its own, with the leaves in Morton order.
// Positions only keep neighbours close. Features stay in the caller's rows.
#pragma once

#include <cstdint>
#include <cuda_runtime.h>

namespace pytest_cutlass::voxel {

constexpr int kAbsent = -1;  // all its bytes are alike, so a memset writes it
constexpr int kLeafSide = 8;
constexpr int kLeafWords = 16;

struct alignas(8) Word {
  unsigned mask;
  int end;  // the set bits of the grid, up to and with this word's
};

struct Grid {
  int3 const* coords;  // [voxels], by row
  int4* slots;         // [slot_count]: a leaf's key, and its number or kAbsent
  Word* words;         // [leaves, kLeafWords]
  int* rows;           // [voxels], by position
  int voxels, leaves;
  int slot_count;      // a power of two, and more than `leaves`
};

__device__ inline int3 key_of(int3 site) { return {site.x >> 3, site.y >> 3, site.z >> 3}; }

__device__ inline int bit_of(int3 site) {
  return (site.x & 7) << 6 | (site.y & 7) << 3 | (site.z & 7);
}

template <class Key>
__device__ bool same(int3 key, Key other) {
  return key.x == other.x && key.y == other.y && key.z == other.z;
}

__device__ inline unsigned hash(int3 key) {
  unsigned mixed = key.x * 0x9E3779B1u + key.y * 0x85EBCA77u + key.z * 0xC2B2AE3Du;
  mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6Du;
  return mixed ^ mixed >> 14;
}

__device__ inline int find_leaf(Grid const& grid, int3 key) {
  for (unsigned probe = hash(key);; ++probe) {
    int4 const slot = __ldg(grid.slots + (probe & (grid.slot_count - 1)));
    if (slot.w == kAbsent || same(key, slot)) {
      return slot.w;
    }
  }
}

__device__ inline int position_in(Grid const& grid, int leaf, int bit) {
  auto const* const word =
      reinterpret_cast<uint2 const*>(grid.words) + leaf * kLeafWords + bit / 32;
  auto const [mask, end] = leaf == kAbsent ? uint2{} : __ldg(word);
  unsigned const from_here = mask >> bit % 32;
  return from_here & 1 ? int(end) - __popc(from_here) : kAbsent;
}

// The taps of a cubic kernel, in order. An offset is a tap less the padding.
struct Taps {
  int least, most;
  int3 offset;

  __device__ explicit Taps(int size)
      : least(-((size - 1) / 2)), most(size / 2), offset{least, least, least} {}

  __device__ void advance() {
    if (++offset.z > most) {
      offset.z = least;
      if (++offset.y > most) {
        offset.y = least;
        ++offset.x;
      }
    }
  }
};

// The source voxels that one output voxel reads. A kernel is narrower than a leaf, so they lie in
// at most 2x2x2 leaves, which are found once.
class Neighbours {
 public:
  __device__ Neighbours(Grid const& source, int3 output, int stride, Taps const& taps)
      : source_(source) {
    int3 key;
    auto const locate = [&](int coordinate, int& first_key) {
      int64_t const first = int64_t(coordinate) * stride + taps.least, kPastAnyKey = 1 << 29;
      first_key = max(-kPastAnyKey, min(first >> 3, kPastAnyKey));
      return int(first & 7) - taps.least;
    };
    centre_ = {locate(output.x, key.x), locate(output.y, key.y), locate(output.z, key.z)};
    int3 const last = key_of({centre_.x + taps.most, centre_.y + taps.most, centre_.z + taps.most});
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      int const x = corner / 4, y = corner / 2 % 2, z = corner % 2;
      bool const is_reached = x <= last.x && y <= last.y && z <= last.z;
      leaves_[corner] = is_reached ? find_leaf(source, {key.x + x, key.y + y, key.z + z}) : kAbsent;
    }
  }

  __device__ int position(int3 offset) const {
    int3 const site{centre_.x + offset.x, centre_.y + offset.y, centre_.z + offset.z};
    // Selected, since an index would move the array out of the registers.
    auto const by_x = [&](int i) { return site.x < kLeafSide ? leaves_[i] : leaves_[i + 4]; };
    auto const by_y = [&](int i) { return site.y < kLeafSide ? by_x(i) : by_x(i + 2); };
    return position_in(source_, site.z < kLeafSide ? by_y(0) : by_y(1), bit_of(site));
  }

  __device__ int row(int3 offset) const {
    int const found = position(offset);
    return found == kAbsent ? kAbsent : __ldg(source_.rows + found);
  }

 private:
  Grid const& source_;
  int3 centre_;  // from the first leaf's origin
  int leaves_[8];
};

}  // namespace pytest_cutlass::voxel
