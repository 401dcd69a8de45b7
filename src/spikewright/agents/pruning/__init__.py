"""Making an agent cheaper on a chip while its validation score holds."""
