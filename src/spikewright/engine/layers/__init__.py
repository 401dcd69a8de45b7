"""Feed-forward layers, forwards and backwards. Here a lane is a neuron, not an episode."""
