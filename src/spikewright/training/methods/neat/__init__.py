"""NeuroEvolution of Augmenting Topologies (Stanley and Miikkulainen, 2002)."""
