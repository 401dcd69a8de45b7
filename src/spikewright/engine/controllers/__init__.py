"""Decisions one after another, for environments that run in Python."""
