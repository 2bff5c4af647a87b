"""Simulated data with known truth."""

from cellnorm.datasets.cells import simulate

__all__ = ["simulate"]
