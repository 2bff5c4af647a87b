"""Filling in the page's template."""

from __future__ import annotations

import platform
import warnings
from importlib.metadata import version
from typing import TYPE_CHECKING

import jinja2
import matplotlib.style
from markupsafe import Markup, escape

from cellnorm._version import __version__
from cellnorm.comparison import holdout
from cellnorm.comparison.cells import find_gene
from cellnorm.comparison.plots.looks import looks
from cellnorm.comparison.plots.methods import score_gaps
from cellnorm.comparison.report import fits, outcomes
from cellnorm.comparison.report.drawing import rows, single
from cellnorm.comparison.report.parts import STYLE, Table, written
from cellnorm.methods.table import options_class

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.comparison.result import Comparison

_LIBRARIES = ("anndata", "numpy", "scipy", "pandas", "numba", "igraph", "matplotlib")
_CITATIONS = {
    "Splitting molecules": "Batson, Royer and Webber 2019, bioRxiv 786269",
    "Leiden clusters": "Traag, Waltman and van Eck 2019, Scientific Reports 9:5233",
}


def render(found: Comparison, title: str | None, genes: Sequence[str]) -> str:
    """Return the page. All text is escaped by the template, whatever its origin."""
    for gene in genes:
        find_gene(found.cells.var.index, gene)
    # The page must look the same under any user's style, and the browser has the missing glyphs.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Tight layout not applied")
        caption = "A method whose line reaches the vertical one is tied with the best."
        gaps = single(score_gaps, found, "Gaps, close up", caption, rows(len(found.ranked)))
        sections = [
            outcomes.cells(found),
            outcomes.labels(found),
            outcomes.depth(found),
            outcomes.genes(found),
            outcomes.variance(found),
            outcomes.false_differences(found),
            outcomes.agreement(found),
            *fits.sections(found),
            outcomes.chosen_genes(found, genes),
        ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cellnorm.comparison.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(written=written, prose=_prose)
    environment.tests["table"] = lambda part: isinstance(part, Table)
    methods = {found.candidates[name].method for name in found.ranked} - {None}
    declared = [options_class(method) for method in sorted(map(str, methods))]
    return environment.get_template("page.html").render(
        found=found,
        title=title,
        looks=looks(found),
        gaps=gaps,
        sections=sections,
        holdout=holdout,
        versions={
            "cellnorm": __version__,
            "Python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
        citations={**{method.title: method.citation for method in declared}, **_CITATIONS},
    )


def _prose(text: str) -> Markup:
    """Escape a message, and set what it has between backticks as code."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        return escape(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(piece) if i % 2 else piece for i, piece in enumerate(pieces))
