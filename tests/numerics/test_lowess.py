import shutil
import subprocess

import numpy as np
import pytest

from cellnorm.numerics.lowess import lowess, weighted_lowess


def test_a_line_is_kept_despite_an_outlier():
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(300))
    y = 2 * x + rng.normal(0, 1e-3, 300)
    y[150] += 5
    np.testing.assert_allclose(lowess(x, y, 0.3), 2 * x, atol=2e-3)
    np.testing.assert_allclose(weighted_lowess(x, y, 1 + x, 0.3), 2 * x, atol=2e-3)


def test_both_smoothers_match_r(tmp_path):
    rng = np.random.default_rng(1)
    cases = []
    for n in (40, 200, 1500):
        x = np.sort(rng.exponential(size=n))
        cases.append(
            np.c_[np.full(n, n), x, np.sin(x) + rng.standard_t(3, n), rng.lognormal(size=n)]
        )
    np.savetxt(tmp_path / "in.txt", np.vstack(cases))
    script = """
        d <- read.table("in.txt")
        fits <- lapply(split(d, d$V1), function(p) cbind(lowess(p$V2, p$V3, f = 0.3)$y,
            limma::weightedLowess(p$V2, p$V3, p$V4, span = 0.3)$fitted))
        write.table(do.call(rbind, fits), "out.txt", row.names = FALSE, col.names = FALSE)
    """
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(limma)"]).returncode
    ):
        pytest.skip("needs R with limma")
    subprocess.run(["Rscript", "-e", script], cwd=tmp_path, check=True)
    columns = [case.T[1:].copy() for case in cases]
    ours = [np.c_[lowess(x, y, 0.3), weighted_lowess(x, y, w, 0.3)] for x, y, w in columns]
    np.testing.assert_allclose(np.vstack(ours), np.loadtxt(tmp_path / "out.txt"), atol=1e-9)
