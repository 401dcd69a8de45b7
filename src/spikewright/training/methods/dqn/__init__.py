"""Deep Q-learning (Mnih et al., 2015) with surrogate gradients."""
