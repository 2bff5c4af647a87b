"""Finding the method that suits a data set."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.comparison.candidates import Methods
    from cellnorm.comparison.result import Comparison
    from cellnorm.core.options import Column, Seed


def compare(
    adata: AnnData,
    methods: Methods | None = None,
    *,
    label_key: Column | None = None,
    sample_key: Column | None = None,
    spike_ins: Column | None = None,
    layer: str | None = None,
    assume_counts: bool = False,
    max_cells: int = 5000,
    n_splits: int = 3,
    rng: Seed = 0,
) -> Comparison:
    """Rank methods on your own counts, by how alike their neighbours are in held-out molecules.

    The ranking needs no labels. Two controls run beside the methods: no normalization, and each
    gene shuffled across cells. A method that does not apply is listed with the reason.

    Parameters
    ----------
    adata
        Raw counts of at least 40 cells. It is not changed.
    methods
        By default, all. Otherwise a list, or a dict from names of your choice, of: a method's
        name; "all"; a name with options, such as `("shifted_log", {"target_sum": 1e4})`; or a
        function that takes an AnnData of counts and returns the normalized cells x genes matrix
        (or a model, or changes `X` in place).
    label_key
        An `obs` column of cell types or other known groups. It adds measures per label.
    sample_key
        An `obs` column of samples. It adds their mixing, and the methods that need samples.
    spike_ins
        A `var` column of the spike-ins' input molecules, for the methods that can use them.
    layer
        Where the counts are: a layer, or "raw". By default, `X`.
    assume_counts
        Accept values that look normalized, and barcodes that look unfiltered.
    max_cells
        With more cells than this, a random sample of this many is compared.
    n_splits
        How many times the molecules are split in half.
    rng
        The seed for the sample, the splits and the clusters.

    Returns
    -------
    A `Comparison`. Print it for the recommendation; `.table` has one row per method, best first,
    and `.to_html(path)` writes the report.
    """
    from cellnorm.comparison.run import Request, run
    from cellnorm.core.dataset import Dataset

    request = Request(
        label_key=label_key,
        sample_key=sample_key,
        spike_ins=spike_ins,
        layer=layer,
        assume_counts=assume_counts,
        max_cells=max_cells,
        n_splits=n_splits,
        rng=rng,
    )
    return run(Dataset.of(adata, layer, assume_counts=assume_counts), methods, request)
