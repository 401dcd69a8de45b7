"""The population kernels: a lane is an episode or a row, with a network of its own."""
