"""Agents from networks that were trained elsewhere."""
