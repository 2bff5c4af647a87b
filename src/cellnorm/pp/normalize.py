"""Turning a method's declaration into its `cn.pp` function."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, cast

import numpy as np

from cellnorm.core import slots
from cellnorm.core.dataset import Dataset, positions
from cellnorm.methods.table import model_class
from cellnorm.pp.annotations import annotate, check_key

if TYPE_CHECKING:
    from collections.abc import Callable

    from anndata import AnnData

    from cellnorm.core.model import Model
    from cellnorm.core.options import Options

P = ParamSpec("P")

_RETURNS = """
Returns
-------
`None`, or with `copy=True` the annotated copy. The counts are never changed. With `key` for
`key_added`, the values go to `layers[key]` (float32), what was fitted to the `obs` and `var`
columns that start with `key`, and the options used to `uns[key]`.
"""


def normalizer(
    declaration: Callable[P, Options],
) -> Callable[Concatenate[AnnData, P], AnnData | None]:
    """Return the function that fits a method and writes its result."""
    options_class = cast("type[Options]", declaration)

    def function(adata: AnnData, **keywords: Any) -> AnnData | None:
        options = options_class.parse(keywords)
        if options.copy:
            adata = slots.copy_of(adata)
        normalize(adata, options)
        return adata if options.copy else None

    first = inspect.Parameter(
        "adata", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation="AnnData"
    )
    keywords = inspect.signature(options_class).parameters.values()
    signature = inspect.Signature([first, *keywords], return_annotation="AnnData | None")
    function.__dict__["__signature__"] = signature
    function.__name__ = function.__qualname__ = options_class.name
    function.__module__ = __package__
    function.__doc__ = f"{options_class.help()}\n{_RETURNS}"
    return cast("Callable[Concatenate[AnnData, P], AnnData | None]", function)


def normalize(adata: AnnData, options: Options) -> Model:
    """Fit a method, write its result into `adata`, and return the model for `adata`'s genes."""
    key = options.name if options.key_added is None else options.key_added
    data = Dataset.of(adata, options.layer, assume_counts=options.assume_counts)
    check_key(adata, key, options.layer)
    genes = written = np.arange(adata.n_vars)
    if slots.is_raw(adata, options.layer):
        genes = written = positions(adata.var_names, data.var.index, "gene", "raw")
    mask = options.output_genes()
    if mask is not None:
        written = genes[Dataset(data.counts, adata.obs, adata.var).genes(mask, "mask_var")]
    if options.dense_output():
        data.counts.check_room(len(written))

    model = model_class(options.name).fit(data, options)
    values = data.counts.select(written).apply(model.select(written).output())
    model = model.select(genes)
    annotate(adata, key, model, values, None if mask is None else np.isin(genes, written))
    return model
