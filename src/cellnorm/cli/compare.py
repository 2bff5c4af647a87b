"""`cellnorm compare`."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from cellnorm.cli.inputs import Reading, Switch
from cellnorm.cli.resources import Resources
from cellnorm.core.errors import InputError

Words = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]


def compare(
    sources: Annotated[list[Path], Parameter(name="INPUT")],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    force: Switch = False,
    label_key: str | None = None,
    sample_key: str | None = None,
    spike_ins: str | None = None,
    methods: Words = None,
    genes: Words = None,
    max_cells: int = 5000,
    n_splits: int = 3,
    rng: int = 0,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
) -> None:
    """Rank the methods on a file of counts, and write a report that opens in a browser.

    Parameters
    ----------
    sources
        The files or folders of counts.
    output
        The page to write: .html.
    force
        Replace an existing output.
    label_key
        A column of cell types or other known groups. The ranking does not need it.
    sample_key
        A column of samples. It adds their mixing, and the methods that need samples.
    spike_ins
        A gene column of the spike-ins' input molecules, for the methods that can use them.
    methods
        The methods to compare; by default, all. Options follow colons, as in
        `shifted_log:target_sum=1e4`.
    genes
        Genes to show under each method. By default, one marker.
    max_cells
        With more cells than this, a random sample of this many is compared.
    n_splits
        How many times the molecules are split in half.
    rng
        The seed.
    """
    from cellnorm import tl
    from cellnorm.comparison.candidates import candidates
    from cellnorm.comparison.cells import find_gene
    from cellnorm.core.storage import check_output

    check_output(output, force=force, inputs=[*sources, *reading.files])
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(f"The report is a web page: name a file that ends in .html, not {output}.")
    recipes = None if methods is None else [_recipe(word) for word in _split(methods)]
    candidates(recipes, rng)  # A slip is refused before a large file is read.
    resources.apply()
    adata = reading.read(sources)
    for gene in _split(genes or []):
        find_gene(adata.var_names, gene)
    comparison = tl.compare(
        adata,
        recipes,
        label_key=label_key,
        sample_key=sample_key,
        spike_ins=spike_ins,
        assume_counts=reading.assume_counts,
        max_cells=max_cells,
        n_splits=n_splits,
        rng=rng,
    )
    print(f"\n{comparison}\n", flush=True)
    names = ", ".join(source.absolute().name for source in sources)
    comparison.to_html(output, title=names, genes=_split(genes or []))
    print(f"Wrote {output}")


def _split(words: list[str]) -> list[str]:
    """Accept commas as well as spaces between words, except in a word that holds a list."""
    parts = (part for word in words for part in ([word] if "[" in word else word.split(",")))
    return [part.strip() for part in parts if part.strip()]


def _recipe(word: str) -> str | tuple[str, dict[str, Any]]:
    method, *settings = word.split(":")
    pairs = [setting.partition("=") for setting in settings]
    if not all(sign for _, sign, _ in pairs):
        raise InputError(f"Write options as in shifted_log:target_sum=1e4, not as in {word!r}.")
    options = {name.replace("-", "_"): _value(text) for name, _, text in pairs}
    return (method, options) if options else method


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text
