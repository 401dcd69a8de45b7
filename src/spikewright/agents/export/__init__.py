"""An agent as C for a microcontroller, or as a NIR graph."""
