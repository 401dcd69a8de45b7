"""The simulator: Numba kernels that run one network, or many, on vector lanes."""
