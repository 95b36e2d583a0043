"""Array algorithms, compiled by numba. Kernels release the GIL, allocate nothing and check no bounds."""
