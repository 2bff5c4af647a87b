"""Tools that return results: comparison, deconvolution and tests between groups."""

from cellnorm.tl.basics import (
    basics_annotate,
    basics_rates,
    basics_summary,
    basics_test,
    basics_variable_genes,
    basics_variance,
    ercc_molecules,
)
from cellnorm.tl.comparison import compare
from cellnorm.tl.count_depth import count_depth
from cellnorm.tl.deconvolution import (
    Deconvolution,
    Signature,
    build_signature,
    check_markers,
    deconvolve,
    load_signature,
    renormalize_bulk,
)

__all__ = [
    "Deconvolution",
    "Signature",
    "basics_annotate",
    "basics_rates",
    "basics_summary",
    "basics_test",
    "basics_variable_genes",
    "basics_variance",
    "build_signature",
    "check_markers",
    "compare",
    "count_depth",
    "deconvolve",
    "ercc_molecules",
    "load_signature",
    "renormalize_bulk",
]
