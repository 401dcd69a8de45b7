"""Supervised learning by backpropagation through time, with surrogate gradients."""
