"""Dense matrix products, whose keys choose among the plain, blockwise and mixed-input kernels."""
