"""Reading counts from files, and writing results."""

from cellnorm.io.reading import read
from cellnorm.io.writing import write

__all__ = ["read", "write"]
