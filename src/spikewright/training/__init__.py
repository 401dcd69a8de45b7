"""From an experiment to a run: presets, the methods, and the one loop around them."""
