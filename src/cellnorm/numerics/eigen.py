"""The leading eigenpairs of a Gram matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_LANCZOS_RATIO = 12  # Rows per pair wanted, from which Lanczos beats LAPACK's reduction.
_SPARE_VECTORS = 4


def leading_eigenpairs(gram: Array, k: int) -> tuple[Array, Array]:
    """Return the `k` largest eigenvalues, falling, and their vectors as columns."""
    from scipy.linalg import blas, eigh

    n = len(gram)
    if n < _LANCZOS_RATIO * max(k, 20) or not np.trace(gram) > 0:
        values, vectors = eigh(gram, subset_by_index=(n - k, n - 1), check_finite=False)
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        # Memory sets the speed of Lanczos, so it reads one triangle in float32. Its vectors, with
        # a few to spare, are then rotated to the exact ones in float64.
        narrow, width = gram.astype(np.float32).T, k + _SPARE_VECTORS
        product = LinearOperator((n, n), lambda x: blas.ssymv(1.0, narrow, x), dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(n)
        basis = eigsh(product, width, which="LA", v0=start, ncv=2 * width + 10, tol=1e-7)[1]
        values, rotation = eigh(basis.T @ (gram @ basis))
        vectors = basis @ rotation
    order = np.argsort(values)[::-1][:k]
    return np.maximum(values[order], 0), vectors[:, order]
