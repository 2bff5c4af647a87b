"""The leading eigenpairs of a Gram matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_LANCZOS_RATIO = 12  # Rows per pair wanted, from which Lanczos beats LAPACK's reduction.


def leading_eigenpairs(gram: Array, k: int) -> tuple[Array, Array]:
    """Return the `k` largest eigenvalues, falling, and their vectors as columns."""
    from scipy.linalg import blas, eigh

    n = len(gram)
    if n < _LANCZOS_RATIO * max(k, 20) or not np.trace(gram) > 0:
        values, vectors = eigh(gram, subset_by_index=(n - k, n - 1), check_finite=False)
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        # The symmetric product reads half of the matrix, and memory sets its speed.
        product = LinearOperator((n, n), lambda x: blas.dsymv(1.0, gram.T, x), dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(n)
        values, vectors = eigsh(product, k, which="LA", v0=start, ncv=2 * k + 20, tol=1e-9)
    order = np.argsort(values)[::-1]
    return np.maximum(values[order], 0), vectors[:, order]
