"""Measurements inside an agent."""
