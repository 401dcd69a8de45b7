"""Proximal policy optimisation: a spiking actor, and a critic that only training needs."""
