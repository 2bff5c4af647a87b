"""`cellnorm demo`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from cellnorm.cli.inputs import size_of
from cellnorm.cli.resources import Resources
from cellnorm.core.errors import CellnormWarning

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.comparison.result import Comparison

_N_CELLS, _N_GENES = 1500, 2000


def demo(
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("cellnorm-demo"),
    resources: Resources = Resources(),
) -> None:
    """Run every method, the deconvolution and the comparison on simulated cells with known truth.

    Parameters
    ----------
    output
        A folder for the simulated files and the report. Those of an earlier demo are replaced.
    """
    import cellnorm as cn

    resources.apply()
    output.mkdir(parents=True, exist_ok=True)
    both = cn.datasets.simulate(2 * _N_CELLS, _N_GENES)
    cells, others = both[:_N_CELLS].copy(), both[_N_CELLS:].copy()
    print(f"Simulated {size_of(cells)}: 5 cell types of unequal size, in 3 samples.")
    print("Running every method. The first run also compiles them.", flush=True)
    cn.write(cells, output / "demo_cells.h5ad")
    with warnings.catch_warnings(action="ignore", category=CellnormWarning):
        comparison = cn.tl.compare(cells, label_key="cell_type", sample_key="sample")
        _show_size_factors(comparison, cells)
        _show_deconvolution(cells, cn.datasets.simulate_bulk(others))
        print(f"\nWhich method suits these cells, judged without the truth:\n\n{comparison}")
        comparison.to_html(output / "demo_report.html", title="simulated cells")
    print(f"\nWrote {output / 'demo_cells.h5ad'}, to try the other commands on.")
    print(f"Open the report: {output / 'demo_report.html'}")


def _show_size_factors(comparison: Comparison, cells: AnnData) -> None:
    import numpy as np

    print("\nHow well each method recovers the true size factors:\n")
    print(f"{'Method':<20}{'Error':>8}{'Correlation':>13}")
    truth = np.log(cells.obs["true_size_factor"])
    for method in sorted(comparison.ranked):
        fitted = comparison.models[method].cells
        estimate = np.log(fitted.get("size_factor", fitted["total_counts"]))
        by_total = np.ptp(estimate - np.log(fitted["total_counts"])) < 1e-9
        note = "  (its depth is the cell's total)" if by_total else ""
        if estimate.nunique() == cells.obs["sample"].nunique():
            note = "  (one factor per sample: it keeps cell sizes on purpose)"
        error, correlation = np.std(estimate - truth), np.corrcoef(estimate, truth)[0, 1]
        print(f"{comparison.title(method):<20}{error:>8.3f}{correlation:>13.3f}{note}")
    print("\nError is the standard deviation of log(size factor / truth).", flush=True)


def _show_deconvolution(reference: AnnData, bulk: AnnData) -> None:
    from cellnorm import tl

    result = tl.deconvolve(bulk, reference, sample_key="sample", intervals=False)
    truth, estimate = bulk.obsm["true_cell_fractions"], result.cell_fractions
    print(f"\nCell fractions in the first of {bulk.n_obs} bulk mixtures of other cells:\n")
    print(f"{'Cell type':<20}{'True':>8}{'Estimated':>13}")
    for name in truth.columns:
        print(f"{name:<20}{truth[name].iloc[0]:>8.3f}{estimate[name].iloc[0]:>13.3f}")
    error = ((estimate - truth) ** 2).to_numpy().mean() ** 0.5
    print(f"\nThe root mean squared error over all mixtures is {error:.3f}.", flush=True)
