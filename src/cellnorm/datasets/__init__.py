"""Simulated data with known truth."""

from cellnorm.datasets.bulk import simulate_bulk
from cellnorm.datasets.cells import simulate

__all__ = ["simulate", "simulate_bulk"]
