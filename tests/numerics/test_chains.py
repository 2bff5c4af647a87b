import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from cellnorm.numerics.chains import effective_size, medians, summarize


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_effective_size_of_an_autoregression(correlation):
    noise = np.random.default_rng(0).normal(size=(4000, 50))
    sizes = effective_size(signal.lfilter([1], [1, -correlation], noise, axis=0))
    assert np.median(sizes) == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.06)


def test_drift_and_a_constant_are_flagged():
    draws = np.random.default_rng(0).normal(size=(1000, 4))
    draws[:, 1] += np.linspace(0, 3, 1000)
    draws[500:, 2] *= 4
    draws[:, 3] = 0.1
    table = summarize(draws)
    assert (table["rhat"] > 1.05).tolist()[:3] == [False, True, True]
    assert (table["geweke"].abs() > 3).tolist()[:2] == [False, True]
    assert table["ess"].iloc[3] == 0


@given(st.integers(20, 90), st.integers(0, 2**32))
def test_summaries_match_their_definitions(n, seed):
    values = np.random.default_rng(seed).gamma(2, size=n).round(1)  # With ties.
    row = summarize(values[:, None]).iloc[0]
    assert row["median"] == medians(values[:, None])[0] == np.median(values)
    ordered, gap = np.sort(values), round(0.95 * n)
    assert row["upper"] - row["lower"] == min(ordered[gap:] - ordered[:-gap])

    def rhat(x):
        ranks = stats.rankdata([x[: n // 2], x[-(n // 2) :]])
        halves = stats.norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(2, -1)
        ratio = halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean()
        return np.sqrt(ratio + 1 - 1 / (n // 2))

    assert row["rhat"] == pytest.approx(max(rhat(values), rhat(abs(values - np.median(values)))))
