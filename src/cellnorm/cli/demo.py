"""`cellnorm demo`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from cellnorm.cli.inputs import Switch, size_of
from cellnorm.core.errors import CellnormWarning, InputError
from cellnorm.methods.table import method_names, options_class

if TYPE_CHECKING:
    from anndata import AnnData


def demo(
    *, output: Annotated[Path | None, Parameter(alias="-o")] = None, force: Switch = False
) -> None:
    """Simulate cells with known size factors, and show how well each method recovers them.

    Parameters
    ----------
    output
        A folder for the simulated data with every result.
    force
        Replace the files of an earlier demo.
    """
    import cellnorm as cn
    from cellnorm.core.storage import check_output

    if output is not None:
        output.mkdir(parents=True, exist_ok=True)
        check_output(output / "demo.h5ad", force=force)
    adata = cn.datasets.simulate()
    print(f"Simulated {size_of(adata)}: 5 cell types of unequal size, in 3 samples.\n")
    print(f"{'Method':<20}{'Error':>8}{'Correlation':>13}")
    for method in method_names():
        print(f"{options_class(method).title:<20}{_recovery(adata, method)}", flush=True)
    print("\nError is the standard deviation of log(size factor / truth); lower is better.")
    if output is not None:
        cn.write(adata, output / "demo.h5ad")
        print(f"Wrote {output / 'demo.h5ad'}")


def _recovery(adata: AnnData, method: str) -> str:
    import numpy as np

    from cellnorm import pp

    try:
        with warnings.catch_warnings(action="ignore", category=CellnormWarning):
            getattr(pp, method)(adata)
    except InputError as error:
        return f"  does not apply: {str(error).partition('. ')[0]}"
    factors = adata.obs.get(f"{method}_size_factor", adata.obs[f"{method}_total_counts"])
    estimate, truth = np.log(factors), np.log(adata.obs["true_size_factor"])
    note = "" if f"{method}_size_factor" in adata.obs else "  (its depth is the cell's total)"
    return f"{np.std(estimate - truth):>8.3f}{np.corrcoef(estimate, truth)[0, 1]:>13.3f}{note}"
