// Prints CUTLASS's own offset of the scale of every element of [L, rows, K], in row-major order.
#include <cstdio>
#include <cstdlib>

#include "cute/tensor.hpp"
#include "cutlass/detail/sm100_blockscaled_layout.hpp"

int main(int, char** argv) {
  int const batches = atoi(argv[1]), rows = atoi(argv[2]), depth = atoi(argv[3]);
  auto const shape = cute::make_shape(rows, 1, depth, batches);
  auto const scales = cutlass::detail::Sm1xxBlockScaledConfig<16>::tile_atom_to_shape_SFA(shape);
  for (int l = 0; l < batches; ++l)
    for (int m = 0; m < rows; ++m)
      for (int k = 0; k < depth; ++k)
        printf("%ld\n", long(scales(m, k, l)));
}
