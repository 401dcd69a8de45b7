"""Imitation by DAgger: a student acts, and a teacher says what it should have done."""
