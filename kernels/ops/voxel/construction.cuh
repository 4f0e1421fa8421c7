// The steps that make a grid from coordinates, each with one thread an item. voxel.cuh orders them.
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
  int* heads;   // one row of each leaf, in no order
  int* sorted_heads;
  unsigned* codes;  // the Morton code of each head's leaf
  unsigned* sorted_codes;
  int claim_count;  // of one table: a power of two, and more than the voxels

  __host__ __device__ Census* census() const {
    return reinterpret_cast<Census*>(claims + 2 * claim_count);
  }
};

// For each voxel: finds duplicates, and one voxel of each leaf.
struct CountLeaves {
  Grid grid;
  Construction work;

  __device__ void operator()(int row) const {
    if (!is_first(work.claims, row, [](int3 site) { return site; })) {
      work.census()->duplicate = row;
    } else if (is_first(work.claims + work.claim_count, row,
                        [](int3 site) { return key_of(site); })) {
      int3 const key = key_of(grid.coords[row]);
      int const index = atomicAdd(&work.census()->last_leaf, 1) + 1;
      work.heads[index] = row;
      work.codes[index] = spread(key.x) << 2 | spread(key.y) << 1 | spread(key.z);
    }
  }

  // A key has too many bits for an atomic, so a row stands for it in the table.
  template <class KeyOf>
  __device__ bool is_first(int* table, int row, KeyOf key_of) const {
    int3 const key = key_of(grid.coords[row]);
    for (unsigned probe = hash(key);; ++probe) {
      int* const claim = table + (probe & (work.claim_count - 1));
      int other = *static_cast<int volatile*>(claim);
      if (other == kAbsent && (other = atomicCAS(claim, kAbsent, row)) == kAbsent) {
        return true;
      }
      if (same(key, key_of(grid.coords[other]))) {
        return false;
      }
    }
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
    int3 const key = key_of(grid.coords[work.sorted_heads[leaf]]);
    for (unsigned probe = hash(key);; ++probe) {
      int4& slot = grid.slots[probe & (grid.slot_count - 1)];
      if (atomicCAS(&slot.w, kAbsent, leaf) == kAbsent) {
        slot.x = key.x, slot.y = key.y, slot.z = key.z;
        return;
      }
    }
  }
};

// For each voxel. One addition sets its bit and counts it.
struct MarkVoxel {
  Grid grid;

  __device__ void operator()(int row) const {
    int3 const site = grid.coords[row];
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
    int3 const site = grid.coords[row];
    grid.rows[position_in(grid, find_leaf(grid, key_of(site)), bit_of(site))] = row;
  }
};

}  // namespace pytest_cutlass::voxel
