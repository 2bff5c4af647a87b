"""Normalization, variable genes and PCA, written into an AnnData."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cellnorm.methods.table import method_names, options_class
from cellnorm.pp.normalize import normalizer
from cellnorm.pp.reduce import highly_variable_genes, pca
from cellnorm.pp.swap import use

if TYPE_CHECKING:  # What editors see. At run time the table supplies every method.
    from cellnorm.methods.basics import Basics
    from cellnorm.methods.clts import Clts
    from cellnorm.methods.linnorm import Linnorm
    from cellnorm.methods.pearson_residuals import PearsonResiduals
    from cellnorm.methods.psinorm import PsiNorm
    from cellnorm.methods.scnorm import Scnorm
    from cellnorm.methods.scran import Scran
    from cellnorm.methods.sctransform import Sctransform
    from cellnorm.methods.shifted_log import ShiftedLog

    basics = normalizer(Basics)
    clts = normalizer(Clts)
    linnorm = normalizer(Linnorm)
    pearson_residuals = normalizer(PearsonResiduals)
    psinorm = normalizer(PsiNorm)
    scnorm = normalizer(Scnorm)
    scran = normalizer(Scran)
    sctransform = normalizer(Sctransform)
    shifted_log = normalizer(ShiftedLog)

__all__ = ["highly_variable_genes", "pca", "use"]
__all__ += method_names()


def __getattr__(name: str) -> Any:
    if name not in method_names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, normalizer(options_class(name)))


def __dir__() -> list[str]:
    return sorted(__all__)
