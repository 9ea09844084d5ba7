"""Replay, its report, and benchmarks."""
