"""A trained agent, and what is done with one: scoring, pruning, diagnosis and export."""
