// How TMA and the tensor cores spread rows over the banks of shared memory.
#pragma once

#include <cstdint>

namespace simulator {

constexpr int kChunk = 16;  // the bytes that always stay together

struct Swizzle {
  int bytes;                    // of a row: 32, 64 or 128, or 16 for none
  bool has_wide_atoms = false;  // it moves 32 bytes at a time

  // The bits from 7 up change those that place a chunk in its row. The offset is the block's own.
  uint32_t operator()(uint32_t offset) const {
    return offset ^ ((offset >> 7) * (has_wide_atoms ? 2 * kChunk : kChunk) & (bytes - 1));
  }
};

}  // namespace simulator
