"""The tables of featureCounts, HTSeq, STAR, Salmon, kallisto and RSEM."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError, warn
from cellnorm.io import names
from cellnorm.io.discovery import bulk_sample_names, without_ending
from cellnorm.io.matrix import Matrix, as_sparse, gene_table, named
from cellnorm.io.tables.layout import Layout
from cellnorm.io.tables.numbers import read_body

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.io.choices import Choices
    from cellnorm.io.files import File
    from cellnorm.io.tables.rows import Rows

# The columns of counts, TPM and effective length, after `names.plain`.
_ESTIMATORS = {
    "Salmon": ("numreads", "tpm", "effectivelength"),
    "kallisto": ("estcounts", "tpm", "efflength"),
    "RSEM": ("expectedcount", "tpm", "effectivelength"),
}
_GDC = ("geneid", "genename", "unstranded", "tpmunstranded")
_NAME_COLUMNS = ("name", "targetid", "transcriptid", "geneid")
_FEATURECOUNTS = ["geneid", "chr", "start", "end", "strand", "length"]
_OLD_HTSEQ_ROWS = (
    "no_feature",
    "ambiguous",
    "too_low_aQual",
    "not_aligned",
    "alignment_not_unique",
)
_STRANDS = ("unstranded", "forward", "reverse")
# The share of the stranded reads on the leading strand: above the first, the library is stranded.
_STRANDED, _UNSTRANDED = 0.8, 0.6


def load(file: File, rows: Rows, layout: Layout, choices: Choices) -> Matrix | None:
    """Read a table if one of these tools wrote it."""
    matrix = _load(file, rows, layout, choices)
    if matrix is None or choices.bulk:
        return matrix
    return replace(matrix, values=as_sparse(matrix.values), layers={})


def _load(file: File, rows: Rows, layout: Layout, choices: Choices) -> Matrix | None:
    if rows.head[layout.start][0] == "N_unmapped" and len(layout.values) == len(_STRANDS):
        return _star(file, rows, layout, choices)
    header = [names.plain(title) for title in layout.header or ()]
    if layout.header and header[: len(_FEATURECOUNTS)] == _FEATURECOUNTS:
        return _featurecounts(rows, layout, layout.header, choices)
    if set(_GDC) <= set(header):
        return _gdc(file, rows, layout, header, choices)
    for tool, columns in _ESTIMATORS.items():
        if set(columns) <= set(header):
            layout = replace(layout, values=list(map(header.index, columns)))
            return _estimates(file, rows, layout, tool, header, choices)
    return None


def without_htseq_rows(matrix: Matrix, first_column: list[str]) -> Matrix:
    """Drop the rows in which HTSeq and STAR count the reads that belong to no gene."""
    summary = np.array(
        [
            name.startswith(("__", "N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"))
            or name in _OLD_HTSEQ_ROWS
            for name in first_column
        ]
    )
    return replace(matrix.genes(~summary), units="counts") if summary.any() else matrix


def _featurecounts(rows: Rows, layout: Layout, header: list[str], choices: Choices) -> Matrix:
    length = len(_FEATURECOUNTS) - 1
    samples = [position for position in layout.values if position > length]
    extra = [p for p in range(length + 1, rows.width) if p not in samples and header[p]]
    for position in list(samples):  # An attribute that no gene has is all "NA".
        if all(row[position] == "NA" for row in rows.head[layout.start :] if len(row) > position):
            samples.remove(position)
    if not samples:
        raise InputError(f"{rows.name} has no column of counts after Length.")
    layout = Layout(header, layout.start, [0, *extra], [length, *samples])
    (ids, *columns), values = read_body(rows, layout, choices)
    others = dict(zip((header[position] for position in extra), columns, strict=True))
    symbol = names.column_like(names.SYMBOL, others)
    var = gene_table(ids, others.pop(symbol)) if symbol else named(ids)
    var = var.assign(length=values[:, 0], **others)
    paths = [re.split(r"[/\\]", header[position]) for position in samples]
    titles = [without_ending(parts[-1]) for parts in paths]
    if len(set(titles)) < len(titles) or not all(titles):
        titles = [
            "_".join(filter(None, [*parts[-2:-1], without_ending(parts[-1])])) for parts in paths
        ]
    return Matrix(values[:, 1:].T, named(titles), var, "the columns after Length", "counts")


def _star(file: File, rows: Rows, layout: Layout, choices: Choices) -> Matrix:
    (ids, *_), values = read_body(rows, layout, choices)
    every = without_htseq_rows(Matrix(values.T, named(_STRANDS), named(ids), ""), ids)
    strand = choices.strand or _strand(every.values.sum(axis=1), file, choices)
    at = _STRANDS.index(strand)
    obs = named(bulk_sample_names([file]), {"strand": [strand]})
    origin = f"column {at + 2} ({strand})"
    return Matrix(every.values[[at]], obs, every.var, origin, "counts", alone=True)


def _strand(totals: Array, file: File, choices: Choices) -> str:
    _, forward, reverse = totals
    lead = max(forward, reverse) / max(forward + reverse, 1)
    if lead <= _UNSTRANDED:
        return "unstranded"
    likely = "forward" if forward > reverse else "reverse"
    if lead < _STRANDED:
        raise InputError(
            f"The strand of {file} is unclear: {forward:,.0f} reads count as forward and "
            f"{reverse:,.0f} as reverse. Give the library's, as in "
            f"{choices.spell('strand', likely)} or {choices.spell('strand', 'unstranded')}."
        )
    return likely


def _gdc(file: File, rows: Rows, layout: Layout, header: list[str], choices: Choices) -> Matrix:
    """Read STAR's counts as the Genomic Data Commons serves them, with its unstranded TPM."""
    start = next(at for at, row in enumerate(rows.head) if names.ENSEMBL.match(row[0]))
    columns = list(map(header.index, _GDC))
    labels, values = read_body(
        rows, Layout(layout.header, start, columns[:2], columns[2:]), choices
    )
    obs, layers = named(bulk_sample_names([file])), {"tpm": values.T[1:]}
    origin = "the unstranded counts"
    return Matrix(values.T[:1], obs, gene_table(*labels), origin, "counts", layers, alone=True)


def _estimates(
    file: File, rows: Rows, layout: Layout, tool: str, header: list[str], choices: Choices
) -> Matrix:
    genes = [header.index("geneid")] if {"geneid", "transcriptid"} <= set(header) else []
    first = next((at for at, title in enumerate(header) if title in _NAME_COLUMNS), 0)
    order = np.argsort(np.argsort(layout.values))
    layout = replace(layout, labels=[first, *genes], values=sorted(layout.values))
    labels, values = read_body(rows, layout, choices)
    counts, tpm, lengths = values.T[order, None, :]
    if not np.isclose(tpm.sum(), 1e6, rtol=0.01):
        warn(f"The TPM in {file} sum to {tpm.sum():,.0f}, not a million. Check that it is whole.")
    var = named(labels[0])
    if genes:
        var["gene_id"] = labels[1]
    elif all(name.count("|") > 5 for name in labels[0]):  # The headers of GENCODE's FASTA.
        parts = [name.split("|") for name in labels[0]]
        var = named(
            [p[0] for p in parts],
            {"gene_id": [p[1] for p in parts], "symbol": [p[5] for p in parts]},
        )
    by_gene = header[first] == "geneid" or "genes.sf" in file.name
    return Matrix(
        counts,
        named(bulk_sample_names([file])),
        var,
        f"{tool}'s estimated counts",
        "counts",
        {"tpm": tpm, "length": lengths},
        alone=True,
        transcripts=not by_gene,
    )
