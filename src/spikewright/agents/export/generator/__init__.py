"""Writes the C of one particular agent: straight-line code if it is small, and otherwise loops."""
