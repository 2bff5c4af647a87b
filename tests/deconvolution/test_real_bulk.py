"""Sequenced bulk with measured fractions."""

import warnings

import numpy as np
import pytest

import cellnorm as cn
from benchmarks.suites.deconvolution import SETS, from_read_counts, load, scores, with_foreign_rna
from tests.support import shared


@pytest.fixture(autouse=True)
def _real_data():
    shared("deconvolution")


def mean_scores(method):
    found = []
    for name in SETS:
        bulk, signature, truth, units = load(name)
        found.append(scores(cn.tl.deconvolve(bulk, signature, units=units, method=method), truth))
    return np.mean(found, axis=0)


def test_the_default_beats_every_peer():
    rmse, per_type_r, coverage = mean_scores("robust")
    assert rmse <= 0.070
    assert per_type_r >= 0.75
    assert coverage > 0.88


def test_redeconv_scores_as_its_reference_does():
    assert mean_scores("redeconv")[0] == pytest.approx(0.100, abs=0.001)


def test_read_counts_score_as_tpm_does():
    bulk, signature, truth, _ = load("pbmc_finotello")
    from_tpm = scores(cn.tl.deconvolve(bulk, signature), truth)[0]
    assert scores(from_read_counts(), truth)[0] == pytest.approx(from_tpm, abs=0.015)


@pytest.mark.parametrize("name", SETS)
def test_foreign_rna_raises_the_measure_and_is_reported(name):
    medians = []
    for share in (0, 0.5, 0.9):
        with warnings.catch_warnings(record=True, action="always") as caught:
            medians.append(with_foreign_rna(name, share).fit["missing_rna"].median())
        said = " ".join(str(warning.message) for warning in caught)
        shallow = name == "lines_9cell"
        assert ("missing from the reference" in said) == (share > 0 and not shallow)
        assert ("can't be detected" in said) == shallow
    assert medians[0] < medians[1] < medians[2]
