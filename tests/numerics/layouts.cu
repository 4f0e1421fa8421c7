// Prints CUTLASS's own offset of every element of [L, rows, K], in row-major order.
#include <cstdio>
#include <cstdlib>

#include "cute/tensor.hpp"
#include "cutlass/detail/sm100_blockscaled_layout.hpp"
#include "cutlass/gemm/collective/builders/sm90_sparse_config.inl"

template <int TileK>
using Sparse = cutlass::Sm90GemmSparseConfig<cute::sparse_elem<2, cutlass::half_t>,
                                             cute::GMMA::Major::K, cute::sparse_elem<8, uint8_t>,
                                             cute::Int<TileK>>;

int main(int, char** argv) {
  int const batches = atoi(argv[1]), rows = atoi(argv[2]), depth = atoi(argv[3]);
  auto const shape = cute::make_shape(rows, 1, depth, batches);
  auto const scales = cutlass::detail::Sm1xxBlockScaledConfig<16>::tile_atom_to_shape_SFA(shape);
  auto const metadata_64 = Sparse<64>::fill_layoutE(shape);
  auto const metadata_128 = Sparse<128>::fill_layoutE(shape);
  for (int l = 0; l < batches; ++l)
    for (int m = 0; m < rows; ++m)
      for (int k = 0; k < depth; ++k)
        printf("%ld %ld %ld\n", long(scales(m, k, l)), long(metadata_64(m, k, l)),
               long(metadata_128(m, k, l)));
}
