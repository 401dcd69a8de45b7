"""Builders and data that several tests share, some of them with the benchmarks."""
