"""`cellnorm deconvolve`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from cellnorm.cli.inputs import BulkReading, Reading, Switch
from cellnorm.cli.resources import Resources
from cellnorm.core.errors import InputError

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.deconvolution.result import Deconvolution

Units = Literal["tpm", "fpkm", "umi", "counts"]
Paths = Annotated[list[Path] | None, Parameter(consume_multiple=True, negative=())]

_TABLES = ("cell_fractions", "rna_fractions", "intervals", "fit", "markers")
_FILES = (
    *(f"{name}.csv" for name in _TABLES),
    *("renormalized_bulk.csv", "fractions.png", "summary.txt", "signature.h5"),
)


def deconvolve(
    bulk: Annotated[list[Path], Parameter(name="BULK", negative=())],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    reference: Paths = None,
    signature: Path | None = None,
    cell_type_key: str = "cell_type",
    sample_key: str | None = None,
    method: Literal["robust", "redeconv"] = "robust",
    units: Units | None = None,
    reference_units: Units | None = None,
    gene_lengths: Path | None = None,
    gene_map: Path | None = None,
    cell_sizes: Path | None = None,
    log_base: float | None = None,
    intervals: bool = True,
    min_cells: int | None = None,
    n_markers: int | None = None,
    rng: int = 0,
    force: Switch = False,
    bulk_reading: BulkReading = BulkReading(),
    reading: Reading = Reading(),
    resources: Resources = Resources(),
) -> None:
    """Estimate the fractions of a reference's cell types in bulk RNA-seq samples.

    Parameters
    ----------
    bulk
        A table of genes x samples, or the output of a counting tool for each sample.
    output
        The folder for the fractions, the renormalized bulk and a plot.
    reference
        Raw counts of labelled single cells.
    signature
        The signature.h5 of an earlier run, in place of the reference.
    cell_type_key
        The reference's column of cell types.
    sample_key
        Its column of samples. By default "sample", if there is one.
    method
        robust is cellnorm's own; redeconv is the published method of Lu et al. 2025.
    units
        Those of the bulk. umi is for 3' counts; counts are full-length reads, and need gene
        lengths. By default the file or the values tell.
    reference_units
        The same for the reference. By default, UMI counts.
    gene_lengths
        A GTF, or a table of genes and lengths.
    gene_map
        A table with two columns of gene names, such as orthologues.
    cell_sizes
        A table of cell types and their relative RNA content.
    log_base
        Undo log(x + 1) to this base. Without it, logged bulk is refused.
    intervals
        Write 95% intervals.
    min_cells
        Smaller types are left out. By default 5, or 30 for redeconv.
    n_markers
        The most markers of one type. By default 200, or 133 for redeconv.
    rng
        The seed for the intervals.
    force
        Replace the files of an earlier run.
    """
    if (not reference) == (signature is None):
        raise InputError("Give either --reference (labelled single cells) or --signature.")
    extras = [path for path in (signature, gene_lengths, gene_map, cell_sizes) if path]
    inputs = [*bulk, *(reference or []), *extras, *bulk_reading.files, *reading.files]
    names = _FILES if signature is None else _FILES[:-1]
    _check_folder(output, names, force, inputs)
    resources.apply()

    if reference_units in ("tpm", "fpkm"):
        reading = replace(reading, assume_counts=True)
    cells = reading.read(reference) if reference else None

    from cellnorm import tl
    from cellnorm.io import read_table

    samples = bulk_reading.read(bulk, gtf=gene_lengths)
    result = tl.deconvolve(
        samples,
        tl.load_signature(signature) if signature else cells,
        cell_type_key=cell_type_key,
        sample_key=sample_key,
        method=method,
        units=units,
        reference_units=reference_units,
        gene_lengths=gene_lengths,
        gene_map=None if gene_map is None else read_table(gene_map),
        cell_sizes=None if cell_sizes is None else _sizes(read_table(cell_sizes)),
        log_base=log_base,
        intervals=intervals,
        min_cells=min_cells,
        n_markers=n_markers,
        assume_counts=reading.assume_counts,
        rng=rng,
    )
    _write(result, tl.renormalize_bulk(samples, result), output, names)
    print(f"{result.summary()}\nWrote cell_fractions.csv and the other results to {output}")


def _check_folder(folder: Path, names: tuple[str, ...], force: bool, inputs: list[Path]) -> None:
    from cellnorm.core.storage import check_output

    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the name of a folder.")
    for name in names if folder.exists() else ():
        check_output(folder / name, force=force, inputs=inputs)


def _sizes(table: Any) -> Any:
    if table.shape[1] != 1:
        raise InputError("--cell-sizes must have two columns: the cell type, and its size.")
    return table.iloc[:, 0]


def _write(result: Deconvolution, bulk: AnnData, folder: Path, names: tuple[str, ...]) -> None:
    """Write every file under a temporary name first, so that a failure mixes no two runs."""
    from contextlib import ExitStack

    from matplotlib.figure import Figure

    from cellnorm.core.storage import atomic
    from cellnorm.figures.fractions import stacked, stacked_size

    figure = Figure(stacked_size(len(result.fit)), dpi=150, layout="constrained")
    stacked(result.cell_fractions, figure.add_subplot())
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:

        def draft(name: str) -> Path:
            return stack.enter_context(atomic(folder / name))

        for name in _TABLES:
            if (table := getattr(result, name)) is not None:
                table.to_csv(draft(f"{name}.csv"), float_format="%.8g")
        _write_bulk(bulk, draft("renormalized_bulk.csv"))
        figure.savefig(draft("fractions.png"))
        lines = [result.summary(), *(f"Note: {note}" for note in result.notes)]
        draft("summary.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
        if "signature.h5" in names:
            result.signature.save(draft("signature.h5"))
    if result.intervals is None:
        (folder / "intervals.csv").unlink(missing_ok=True)


def _write_bulk(bulk: AnnData, path: Path) -> None:
    """Write genes x samples. Formatting a row at once is five times as fast as pandas."""
    quoted = ['"' + name.replace('"', '""') + '"' for name in (*bulk.obs_names, *bulk.var_names)]
    row = ",%.8g" * bulk.n_obs + "\n"
    with path.open("w", encoding="utf-8") as file:
        file.write(",".join(["gene", *quoted[: bulk.n_obs]]) + "\n")
        for gene, values in zip(quoted[bulk.n_obs :], bulk.X.T, strict=True):
            file.write(gene + (row % tuple(values.tolist())).replace("nan", ""))
