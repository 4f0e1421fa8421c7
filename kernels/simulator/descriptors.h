// Matrices in shared memory, as the descriptors of wgmma and tcgen05 give them.
//
// These are the ISA's canonical layouts, in chunks of 16 bytes. A line is a row of a or a column of
// b.
#pragma once

#include "memory.h"
#include "swizzle.h"

namespace simulator {

struct SharedMatrix {
  // `known` are the bits that the caller has read, beyond the three offsets.
  SharedMatrix(Word descriptor, Word known, Swizzle swizzle)
      : start(field(descriptor, 0, 14) * kChunk),
        leading(field(descriptor, 16, 14) * kChunk),
        stride(field(descriptor, 32, 14) * kChunk),
        swizzle(swizzle) {
    if (Word const unknown = descriptor & ~(known | 0x3fff3fff3fff)) {
      not_simulated("bit ", __builtin_ctzll(unknown), " of a matrix descriptor");
    }
  }

  // A chunk holds elements of one line.
  uint32_t k_major(int line, int chunk) const {
    bool const is_plain = swizzle.bytes == kChunk;
    if (!is_plain && chunk * kChunk >= swizzle.bytes)
      not_simulated("a matrix that is deeper than its swizzle");
    return swizzle(start + line / 8 * stride + line % 8 * swizzle.bytes +
                   chunk * (is_plain ? leading : kChunk));
  }

  // A chunk holds neighbouring lines' elements at one k.
  uint32_t mn_major(int chunk, int k) const {
    if (swizzle.bytes == kChunk) return start + chunk * stride + k % 8 * kChunk + k / 8 * leading;
    int const across = swizzle.bytes / kChunk, deep = swizzle.has_wide_atoms ? 4 : 8;
    return swizzle(start + chunk % across * kChunk + chunk / across * leading +
                   k % deep * swizzle.bytes + k / deep * stride);
  }

  uint32_t start, leading, stride;
  Swizzle swizzle;
};

// Elements have `bits` each, and a chunk has room for 128 / `spacing`. Narrower ones lie packed at
// its start.
struct Elements {
  int bits, spacing;
  bool is_mn_major;
};

// Calls `put(line - first, k, code)` for each element of `count` lines.
template <class Put>
void read_matrix(Block& block, SharedMatrix const& matrix, Elements elements, int first, int count,
                 int depth, Put put) {
  int const each = 8 * kChunk / elements.spacing;
  with_width(elements.bits, [=, &block](auto bits) {
    if (elements.is_mn_major) {
      for (int line = 0, index = first / each; line < count; line += each, ++index) {
        for (int k = 0; k < depth; ++k) {
          auto const chunk = shared_bytes(block, matrix.mn_major(index, k), kChunk, Use::kRead);
          for (int i = 0; i < std::min(each, count - line); ++i)
            put(line + i, k, unpack(chunk, i, bits));
        }
      }
      return;
    }
    for (int line = 0; line < count; ++line) {
      for (int k = 0, index = 0; k < depth; k += each, ++index) {
        auto const chunk =
            shared_bytes(block, matrix.k_major(first + line, index), kChunk, Use::kRead);
#pragma GCC unroll 4
        for (int i = 0; i < each; ++i) put(line, k + i, unpack(chunk, i, bits));
      }
    }
  });
}

}  // namespace simulator
