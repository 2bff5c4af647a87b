"""`cellnorm basics`: what BASiCS gives beyond normalized counts."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from cellnorm.cli.flags import with_method_flags
from cellnorm.cli.inputs import Reading, Switch, size_of
from cellnorm.cli.resources import Resources
from cellnorm.core.errors import InputError, listing, plural
from cellnorm.core.storage import atomic, check_output
from cellnorm.methods.basics import Basics

if TYPE_CHECKING:
    from collections.abc import Callable

    import pandas as pd
    from anndata import AnnData

    from cellnorm.core.model import Model
    from cellnorm.core.options import Options

app = App(name="basics", help="Find variable genes, and test between groups, with BASiCS.")

Cells = Annotated[list[Path], Parameter(name="INPUT", help="The files or folders of counts.")]
CellsOrModel = Annotated[
    list[Path], Parameter(name="INPUT", help="Counts, or a model from `cellnorm basics fit`.")
]
Table = Annotated[Path, Parameter(alias="-o", help="The CSV file to write.")]
Matrix = Annotated[Path, Parameter(alias="-o", help="The file to write: .h5ad or .zarr.")]
Force = Annotated[Switch, Parameter(help="Replace an existing output.")]
Rate = Annotated[float, Parameter(help="The target for the expected false discovery rate.")]
Strict = Annotated[Switch, Parameter(help="Never exceed that rate.")]
Names = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]

_LAYER_FLAGS = ("key_added", "log")


def _fitting(command: Callable[..., None]) -> Callable[..., None]:
    """Register a command, with the flags of the fit."""
    flagged = with_method_flags(command, Basics)
    signature = inspect.signature(flagged)
    kept = [flag for name, flag in signature.parameters.items() if name not in _LAYER_FLAGS]
    flagged.__dict__["__signature__"] = signature.replace(parameters=kept)
    summary = inspect.cleandoc(command.__doc__ or "").partition("\n\nParameters\n")[0]
    flagged.__doc__ = "".join([summary, *str(flagged.__doc__).partition("\n\nParameters\n")[1:]])
    app.command(flagged, name=command.__name__.removeprefix("_").replace("_", "-"))
    return command


@_fitting
def fit(
    _: type[Options],
    sources: Cells,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", help="The model's file, such as model.h5.")],
    force: Force = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **options: Any,
) -> None:
    """Fit and save a model with its draws, for the other commands and `cn.load_model`."""
    check_output(output, force=force, inputs=[*sources, *reading.files])
    resources.apply()
    _fitted(sources, reading, options)[1].save(output)
    print(f"Wrote the model to {output}")


@_fitting
def variable_genes(
    _: type[Options],
    sources: CellsOrModel,
    /,
    *,
    output: Table,
    force: Force = False,
    by: Literal["quantile", "epsilon", "share"] | None = None,
    high: float | None = None,
    low: float | None = None,
    efdr: Rate = 0.1,
    strict: Strict = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **options: Any,
) -> None:
    """Call highly and lowly variable genes.

    Parameters
    ----------
    by
        What is cut: a quantile of the residual over-dispersions (the default), their value, or
        the biological share of variance.
    high
        The upper cut. By default 0.9, log 1.5 or 0.6.
    low
        The lower cut. By default 0.1, -log 1.5 or 0.4.
    """
    from cellnorm.methods.basics.calls import Rule
    from cellnorm.tl.basics import basics_variable_genes

    Rule(efdr)
    model = _model(sources, output, force, reading, resources, options)
    table = basics_variable_genes(model, by=by, high=high, low=low, efdr=efdr, strict=strict)
    for row in table.attrs["calibration"]:
        called = table.loc[table["group"] == row["group"], row["test"]]
        _report(f"{row['group']}, {row['test'].replace('_', ' ')}", called.sum(), row)
    _write(table, output)


@_fitting
def _test(
    _: type[Options],
    sources: CellsOrModel,
    /,
    *,
    output: Table,
    force: Force = False,
    groups: Names = None,
    fold_change: float = 1.5,
    offset: Literal["ratios", "medians", "none"] = "ratios",
    max_q_value: float = 0.05,
    efdr: Rate = 0.05,
    strict: Strict = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **options: Any,
) -> None:
    """Test each pair of groups for changes in mean, over-dispersion and its residual.

    Parameters
    ----------
    groups
        The labels in --groupby to compare. By default, all.
    fold_change
        The change that a difference must exceed, in each of the three tests.
    offset
        How the overall change in expression is removed: by the median of the genes' ratios, or by
        the ratio of medians, as published. With spike-ins, none keeps the change they measured.
    max_q_value
        A called change must also differ from 0 at this Benjamini-Hochberg level.
    """
    from math import inf, log, log2

    from cellnorm.methods.basics.calls import Rule
    from cellnorm.tl.basics import basics_test

    Rule(efdr)
    if not 1 <= fold_change < inf:
        raise InputError(f"--fold-change must be 1 or more, not {fold_change}. It is no logarithm.")
    if options.get("groupby") is None and not _is_model(sources):
        raise InputError("A test needs groups. Name their column with --groupby.")
    table = basics_test(
        _model(sources, output, force, reading, resources, options),
        groups=groups,
        mean_tolerance=log2(fold_change),
        dispersion_tolerance=log2(fold_change),
        residual_tolerance=log(fold_change),
        offset=offset,
        max_q_value=max_q_value,
        efdr=efdr,
        strict=strict,
    )
    for row in table.attrs["calibration"]:
        first, second = row["group_1"], row["group_2"]
        pair = table[(table["group_1"] == first) & (table["group_2"] == second)]
        called = pair[f"{row['test']}_result"].isin([f"{first}+", f"{second}+"])
        _report(f"{first} against {second}, {row['test']}", called.sum(), row)
    _write(table, output)


@_fitting
def variance(
    _: type[Options],
    sources: CellsOrModel,
    /,
    *,
    output: Table,
    force: Force = False,
    per_batch: Annotated[Switch, Parameter(help="Give rows for each batch.")] = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **options: Any,
) -> None:
    """Split each gene's variance into biological, technical and shot-noise shares."""
    from cellnorm.tl.basics import basics_variance

    if not _is_model(sources) and options.get("inference", "auto") == "auto":
        options["inference"] = "mcmc"
    model = _model(sources, output, force, reading, resources, options)
    _write(basics_variance(model, per_batch=per_batch), output)


@_fitting
def rates(
    _: type[Options],
    sources: Cells,
    /,
    *,
    output: Matrix,
    force: Force = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **options: Any,
) -> None:
    """Add denoised rates to the counts, as the dense layer basics_rates."""
    from cellnorm.io.writing import check_destination, write
    from cellnorm.tl.basics import basics_rates

    check_destination(output, force=force, inputs=[*sources, *reading.files])
    resources.apply()
    adata, model = _fitted(sources, reading, options)
    adata.layers["basics_rates"] = basics_rates(adata, model)
    write(adata, output)
    print(f'Wrote {size_of(adata)} to {output}: rates in layers["basics_rates"], counts in X')


@app.command
def spike_ins(
    sources: Cells,
    /,
    *,
    output: Matrix,
    table: Path,
    dilution: float,
    volume: float,
    mix: int = 1,
    column: str | None = None,
    force: Force = False,
    reading: Reading = Reading(),
) -> None:
    """Add the ERCC molecules in each cell to the counts, for --spike-ins spike_in_molecules.

    Parameters
    ----------
    table
        The manufacturer's table of concentrations, in attomoles per microlitre.
    dilution
        The share of the mix in what was added: 2e-5 for 1:50,000.
    volume
        The microlitres of diluted mix in each cell's well.
    mix
        Which mix was used: 1 or 2.
    column
        The title of the column of concentrations, if it is not found.
    """
    from cellnorm.core.dataset import Dataset
    from cellnorm.io.writing import check_destination, write
    from cellnorm.methods.basics.design import spike_in_amounts
    from cellnorm.tl.basics import ercc_molecules

    check_destination(output, force=force, inputs=[*sources, table, *reading.files])
    given = ercc_molecules(table, dilution=dilution, volume=volume, mix=mix, column=column)
    adata = reading.read(sources)
    adata.var[given.name] = amounts = spike_in_amounts(Dataset.of(adata), given)
    write(adata, output)
    print(
        f"Wrote {size_of(adata)} to {output}: {amounts.sum():,.6g} molecules of "
        f'{plural(int((amounts > 0).sum()), "spike-in")} in var["{given.name}"]'
    )


def _is_model(sources: list[Path]) -> bool:
    import h5py

    if len(sources) != 1 or not h5py.is_hdf5(sources[0]):
        return False
    with h5py.File(sources[0], "r") as file:
        return file.attrs.get("cellnorm") == "model"


def _fitted(
    sources: list[Path], reading: Reading, options: dict[str, Any]
) -> tuple[AnnData, Model]:
    from cellnorm.methods import fitting

    Basics.parse(options)
    adata = reading.read(sources)
    model = fitting.fit(adata, Basics.name, assume_counts=reading.assume_counts, **options)
    print(f"Fitted {plural(len(model.info['groups']), 'group')} ({model.params['inference']})")
    return adata, model


def _model(
    sources: list[Path],
    output: Path,
    force: bool,
    reading: Reading,
    resources: Resources,
    options: dict[str, Any],
) -> Model:
    """Check the table's name, then load or fit the model."""
    from cellnorm.methods.fitting import load_model

    if output.suffix.lower() != ".csv":
        raise InputError(f"The output {output} must end in .csv.")
    check_output(output, force=force, inputs=[*sources, *reading.files])
    resources.apply()
    if not _is_model(sources):
        return _fitted(sources, reading, options)[1]
    if options or reading != Reading():
        flags = listing(f"--{name.replace('_', '-')}" for name in options)
        raise InputError(
            f"{sources[0]} is already fitted, so {flags if options else 'the flags for reading'} "
            "can't apply. Leave that out, or pass the counts."
        )
    return load_model(sources[0])


def _report(subject: str, n_called: int, calibration: dict[str, Any]) -> None:
    reached = (
        f", at probability over {calibration['threshold']:.3f} and an expected false discovery "
        f"rate of {calibration['efdr']:.3f}"
    )
    print(f"{subject}: {plural(int(n_called), 'gene')}{reached if n_called else ''}")


def _write(table: pd.DataFrame, output: Path) -> None:
    with atomic(output) as draft:
        table.to_csv(draft, float_format="%.8g")
    print(f"Wrote {plural(len(table), 'row')} to {output}")
