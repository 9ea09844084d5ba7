"""Boxes against labels."""
