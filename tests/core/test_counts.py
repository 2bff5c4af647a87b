import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import cellnorm as cn
from cellnorm.core.counts import Counts
from tests.support import cells, dense

matrices = arrays(
    np.int32, st.tuples(st.integers(1, 12), st.integers(1, 40)), elements=st.integers(0, 9)
).filter(np.any)


@given(matrices, st.randoms())
def test_passes_agree_with_numpy(matrix, random):
    counts = Counts(sparse.csr_matrix(matrix))
    rows = np.array(random.choices(range(len(matrix)), k=5))
    genes = np.array(random.sample(range(matrix.shape[1]), k=(matrix.shape[1] + 1) // 2))
    np.testing.assert_array_equal(counts.gene_totals, matrix.sum(axis=0))
    np.testing.assert_array_equal(counts.totals, matrix.sum(axis=1))
    np.testing.assert_array_equal(counts.survey.seen, matrix.any(axis=0))
    np.testing.assert_array_equal(dense(counts.take(rows).csr()), matrix[rows])
    np.testing.assert_array_equal(
        dense(counts.select(genes).take(rows).csr()), matrix[rows][:, genes]
    )


def test_totals_are_summed_in_float64():
    assert Counts(np.array([[2**24] + [1] * 101], dtype=np.float32)).totals[0] == 2**24 + 101


@pytest.mark.parametrize(
    ("normalize", "sign"),
    [
        (lambda y: np.log1p(y), "log-normalized"),
        (lambda y: np.log2(1 + 1e6 * y / y.sum(axis=1, keepdims=True)), "log-normalized"),
        (lambda y: np.log1p(y / y.mean(axis=1, keepdims=True)).round(3), "log-normalized"),
        (lambda y: 1e4 * y / y.sum(axis=1, keepdims=True), "every cell sums to 10,000"),
        (lambda y: y / np.linspace(0.6, 1.7, len(y))[:, None], "whole multiples"),
        (lambda y: y - y.mean(axis=0), "negative"),
        (lambda y: np.where(y == 7, np.nan, y), "NaN"),
        (lambda y: np.where(y == 7, np.inf, y), "infinite"),
        (lambda y: 0 * y, "every value is zero"),
        (lambda y: y[:0], "0 cells"),
    ],
)
def test_values_that_are_no_counts(droplet, normalize, sign):
    with pytest.raises(cn.InputError, match=sign):
        cn.fit(cells(normalize(dense(droplet.X).astype(float))), "shifted_log")


def test_a_small_logged_matrix_is_recognized():
    counts = np.random.default_rng(0).poisson(1, (12, 30))
    with pytest.raises(cn.InputError, match="log-normalized"):
        cn.fit(cells(np.log1p(counts / 1.3)), "shifted_log")


def test_a_negative_value_is_found_beside_a_negative_zero():
    matrix = sparse.csr_matrix(([-0.0, -1.0, 2.0], [0, 1, 2], [0, 3]))
    with pytest.raises(cn.InputError, match="negative"):
        cn.fit(cells(matrix), "shifted_log")


def test_fractional_counts_get_one_note(droplet):
    droplet.X.data *= np.random.default_rng(0).uniform(0.8, 1, droplet.X.nnz).astype(np.float32)
    with pytest.warns(cn.CellnormWarning) as caught:
        cn.pp.scran(droplet)
    notes = [warning for warning in caught if "fractions" in str(warning.message)]
    assert [note.filename for note in notes] == [__file__]


def test_assume_counts_overrides_the_signs(droplet):
    droplet.X.data = np.log1p(droplet.X.data)
    model = cn.fit(droplet, "shifted_log", target_sum=1, assume_counts=True)
    np.testing.assert_allclose(model.size_factors, dense(droplet.X).sum(axis=1), rtol=1e-5)


def test_unfiltered_droplets_are_refused_and_shallow_cells_are_not(droplet):
    ambient = np.random.default_rng(0).poisson(0.003, (3000, droplet.n_vars))
    with pytest.raises(cn.InputError, match=r"filtered matrix.*--min-counts"):
        cn.fit(cells(np.vstack([dense(droplet.X), ambient])), "shifted_log")
    assert cn.fit(cells(10 * ambient), "shifted_log").params["target_sum"] < 100


@pytest.mark.parametrize("index", [-1, 1500])
def test_an_index_outside_the_matrix_is_refused(droplet, index):
    droplet.X.indices[5000] = index
    with pytest.raises(cn.InputError, match="damaged"):
        cn.fit(droplet, "pearson_residuals")
