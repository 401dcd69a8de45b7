"""The papers' experiments, and our results beside their claims."""
