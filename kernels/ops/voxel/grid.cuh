// A voxel grid: leaves of 8x8x8 sites with a bit for each, found through a hash table. A leaf
// belongs to one batch index.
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

struct alignas(16) Site {
  int batch, x, y, z;

  __device__ bool operator==(Site other) const {
    return batch == other.batch && x == other.x && y == other.y && z == other.z;
  }
};

struct Slot {
  Site key;
  int leaf;  // or kAbsent
};

struct Grid {
  Site const* coords;  // [voxels], by row
  Slot* slots;         // [slot_count]
  Word* words;         // [leaves, kLeafWords]
  int* rows;           // [voxels], by position
  int voxels, leaves;
  int slot_count;  // a power of two, and more than `leaves`
};

struct Topology {
  Grid source, target;
  int kernel_size, stride;
  int is_transposed;  // from a plan's target back to its source, with the taps in reverse

  __host__ __device__ int taps() const { return kernel_size * kernel_size * kernel_size; }
  __host__ __device__ int tap_words() const { return (taps() + 31) / 32; }
};

__device__ inline Site key_of(Site site) {
  return {site.batch, site.x >> 3, site.y >> 3, site.z >> 3};
}

template <class Coordinates>
__device__ int bit_of(Coordinates site) {
  return (site.x & 7) << 6 | (site.y & 7) << 3 | (site.z & 7);
}

__device__ inline unsigned hash(Site key) {
  unsigned mixed =
      key.batch * 0x27D4EB2Fu + key.x * 0x9E3779B1u + key.y * 0x85EBCA77u + key.z * 0xC2B2AE3Du;
  mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6Du;
  return mixed ^ mixed >> 14;
}

__device__ inline int find_leaf(Grid const& grid, Site key) {
  for (unsigned probe = hash(key);; ++probe) {
    Slot const* const slot = grid.slots + (probe & (grid.slot_count - 1));
    auto const [batch, x, y, z] = __ldg(reinterpret_cast<int4 const*>(&slot->key));
    if (int const leaf = __ldg(&slot->leaf); leaf == kAbsent || key == Site{batch, x, y, z}) {
      return leaf;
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

  __device__ Taps(int size, bool is_transposed)
      : least(-((size - !is_transposed) / 2)),
        most(least + size - 1),
        offset{least, least, least} {}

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

// The source voxels that one voxel of the target reads: at stride * its site + an offset, or, if
// transposed, at (its site + an offset) / stride where that is whole. A kernel is narrower than a
// leaf, so they lie in at most 2x2x2 leaves, which are found once.
class Neighbours {
 public:
  __device__ Neighbours(Topology const& topology, int row, Taps const& taps)
      : source_(topology.source), divisor_(topology.is_transposed ? topology.stride : 1) {
    Site const site = topology.target.coords[row];
    int3 key, last;
    auto const locate = [&](int coordinate, int& first_key, int& further_keys) {
      int64_t const scaled = int64_t(coordinate) * (topology.is_transposed ? 1 : topology.stride);
      int64_t const least = scaled + taps.least, kPastAnyKey = 1 << 29;
      int64_t const first =
          (divisor_ == 1 ? least : least / divisor_ - (least % divisor_ < 0)) >> 3;
      int const centre = scaled - first * kLeafSide * divisor_;
      first_key = max(-kPastAnyKey, min(first, kPastAnyKey));
      further_keys = centre + taps.most >= kLeafSide * divisor_;
      return centre;
    };
    centre_ = {locate(site.x, key.x, last.x), locate(site.y, key.y, last.y),
               locate(site.z, key.z, last.z)};
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      int const x = corner / 4, y = corner / 2 % 2, z = corner % 2;
      leaves_[corner] = x <= last.x && y <= last.y && z <= last.z
                            ? find_leaf(source_, {site.batch, key.x + x, key.y + y, key.z + z})
                            : kAbsent;
    }
  }

  __device__ int position(int3 offset) const {
    uint3 site = make_uint3(centre_.x + offset.x, centre_.y + offset.y, centre_.z + offset.z);
    if (divisor_ > 1) {
      if (site.x % divisor_ || site.y % divisor_ || site.z % divisor_) {
        return kAbsent;
      }
      site = {site.x / divisor_, site.y / divisor_, site.z / divisor_};
    }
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
  int divisor_;
  int3 centre_;  // from the first leaf's origin, before the division
  int leaves_[8];
};

}  // namespace pytest_cutlass::voxel
