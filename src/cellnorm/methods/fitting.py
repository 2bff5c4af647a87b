"""Getting a model: by fitting it, or from a file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cellnorm.core.dataset import Dataset
from cellnorm.core.errors import InputError
from cellnorm.core.storage import load_record
from cellnorm.methods.table import model_class, options_class

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData

    from cellnorm.core.model import Model


def fit(adata: AnnData, method: str, **options: Any) -> Model:
    """Fit a method without making its matrix or changing `adata`.

    Parameters
    ----------
    adata
        Raw counts, cells x genes.
    method
        The name of a method, such as "scran".
    options
        The keywords of `cn.pp.<method>`, other than `key_added` and `copy`.

    Returns
    -------
    A model for `cn.pp.highly_variable_genes`, `cn.pp.pca`, `Model.transform` and `Model.save`.
    """
    if "key_added" in options or "copy" in options:
        raise InputError(
            f"`cn.fit` writes nothing, so it has no `key_added` or `copy`. Use `cn.pp.{method}`."
        )
    parsed = options_class(method).parse(options)
    data = Dataset.of(adata, parsed.layer, assume_counts=parsed.assume_counts)
    return model_class(method).fit(data, parsed)


def load_model(path: str | PathLike[str]) -> Model:
    """Open a model that `Model.save` wrote."""
    return rebuild(**load_record(path, "model"))


def rebuild(method: str, params: dict[str, Any], **parts: Any) -> Model:
    """Make a model from its stored fields."""
    plain = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in params.items()
    }
    return model_class(method)(method, plain, **parts)
