// The steps that make a grid from coordinates, each with one thread an item. topology.cuh orders
// them.
#pragma once

#include "ops/voxel/grid.cuh"

namespace pytest_cutlass::voxel {

constexpr int kCodeBits = 30;

struct Census {
  int last_leaf;
  int duplicate;  // a row whose coordinates another has too, or kAbsent
};

struct Construction {
  int* claims;  // two hash tables of rows, for sites and for leaves, and then a Census
  int* heads;   // for each leaf, in no order: the place in `claims` of its first row
  // A leaf's Morton code, and then its first row. That breaks ties alike on every run, and the
  // order of the leaves is that of the sums in the weights' gradient.
  uint64_t* codes;
  uint64_t* sorted_codes;
  int claim_bits;  // one table has 2^claim_bits places, which is more than the voxels

  __host__ __device__ Census* census() const {
    return reinterpret_cast<Census*>(claims + (2 << claim_bits));
  }
};

// For each voxel: finds duplicates, and the first row of each leaf.
struct CountLeaves {
  Grid grid;
  Construction work;

  __device__ void operator()(int row) const {
    if (claim(0, row, [](Site site) { return site; }) == kAbsent) {
      work.census()->duplicate = row;
    } else if (int const place = claim(1, row, [](Site site) { return key_of(site); });
               place != kAbsent) {
      work.heads[atomicAdd(&work.census()->last_leaf, 1) + 1] = place;
    }
  }

  // The place that it takes, or kAbsent if its key has one. A key has too many bits for an atomic,
  // so its least row stands for it.
  template <class KeyOf>
  __device__ int claim(int table, int row, KeyOf key_of) const {
    Site const key = key_of(grid.coords[row]);
    for (unsigned probe = hash(key);; ++probe) {
      int const place = table << work.claim_bits | probe % (1u << work.claim_bits);
      int other = *static_cast<int volatile*>(work.claims + place);
      if (other == kAbsent && (other = atomicCAS(work.claims + place, kAbsent, row)) == kAbsent) {
        return place;
      }
      if (key == key_of(grid.coords[other])) {
        if (row < other) {
          atomicMin(work.claims + place, row);
        }
        return kAbsent;
      }
    }
  }
};

// For each leaf.
struct EncodeLeaf {
  Grid grid;
  Construction work;

  __device__ void operator()(int index) const {
    int const row = work.claims[work.heads[index]];
    Site const key = key_of(grid.coords[row]);
    uint64_t const code = spread(key.x) << 2 | spread(key.y) << 1 | spread(key.z);
    work.codes[index] = code << work.claim_bits | row;
  }

  // The low bits, to every third place. Leaves that share a code only lose some locality.
  __device__ static int spread(int value) {
    int result = 0;
    for (int bit = 0; bit < kCodeBits / 3; ++bit) {
      result |= (value >> bit & 1) << 3 * bit;
    }
    return result;
  }
};

// For each leaf.
struct EnterLeaf {
  Grid grid;
  Construction work;

  __device__ void operator()(int leaf) const {
    Site const key = key_of(grid.coords[work.sorted_codes[leaf] % (1u << work.claim_bits)]);
    for (unsigned probe = hash(key);; ++probe) {
      Slot& slot = grid.slots[probe & (grid.slot_count - 1)];
      if (atomicCAS(&slot.leaf, kAbsent, leaf) == kAbsent) {
        slot.key = key;
        return;
      }
    }
  }
};

// For each voxel. One addition sets its bit and counts it.
struct MarkVoxel {
  Grid grid;

  __device__ void operator()(int row) const {
    Site const site = grid.coords[row];
    Word* const word = grid.words + find_leaf(grid, key_of(site)) * kLeafWords + bit_of(site) / 32;
    atomicAdd(reinterpret_cast<unsigned long long*>(word), 1ull << 32 | 1u << bit_of(site) % 32);
  }
};

// A scan with it turns the words' counts into their ends.
struct AddCounts {
  __device__ Word operator()(Word earlier, Word later) const {
    return {later.mask, earlier.end + later.end};
  }
};

// For each voxel.
struct PlaceVoxel {
  Grid grid;

  __device__ void operator()(int row) const {
    Site const site = grid.coords[row];
    grid.rows[position_in(grid, find_leaf(grid, key_of(site)), bit_of(site))] = row;
  }
};

}  // namespace pytest_cutlass::voxel
