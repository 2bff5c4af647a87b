"""Bulk samples: checked, and with gene length removed exactly once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core.errors import InputError, listing
from cellnorm.deconvolution.genes import annotated, gene_table

if TYPE_CHECKING:
    from cellnorm.core.block import Array

Units = Literal["tpm", "fpkm", "umi", "counts"]

_LARGEST_LOGARITHM = 30
_LINEAR_RANGE = 25  # On a linear scale, the top gene is further than this above the mean.
_CHOICES = (
    'Pass `units` (--units): "counts" for full-length reads, with `gene_lengths` '
    '(--gene-lengths); "umi" for 3\' or UMI counts; "tpm" or "fpkm" if length is already removed.'
)


@dataclass(frozen=True)
class Bulk:
    """Samples x genes `values` on a linear scale, in `units`, with a `gene_table`."""

    values: Array
    samples: pd.Index[Any]
    genes: pd.DataFrame
    units: str
    notes: list[str]

    @classmethod
    def of(
        cls,
        given: Any,
        units: str | None = None,
        annotation: pd.DataFrame | None = None,
        log_base: float | None = None,
    ) -> Bulk:
        """Check an AnnData (samples x genes) or a DataFrame (genes x samples)."""
        require_units(units, "units")
        values, samples, var, stated = _unpack(given, units)
        genes = gene_table(var)
        if annotation is not None:
            genes = annotated(genes, annotation)
        _require_valid(values, samples, genes.index)
        values = _linear(values, samples, log_base)
        units, notes = _resolve_units(values, units, stated, "length" in genes)
        return cls(values, samples, genes, units, notes)

    def weights(self) -> Array:
        """Return what each gene's values are multiplied by to remove length; NaN if unknown."""
        if self.units != "counts":
            return np.ones(len(self.genes))
        return per_kilobase(self.genes, "The bulk")


def require_units(units: str | None, option: str) -> None:
    """Refuse an unknown name of units."""
    if units is not None and units not in get_args(Units):
        raise InputError(f"`{option}` must be one of {listing(get_args(Units))}, not {units!r}.")


def per_kilobase(genes: pd.DataFrame, owner: str) -> Array:
    """Return 1,000 over each gene's length, or NaN where it has none."""
    lengths = genes["length"].to_numpy() if "length" in genes else np.zeros(len(genes))
    known = np.isfinite(lengths) & (lengths > 0)
    if not known.any():
        raise InputError(
            f"{owner} has read counts, which grow with gene length, and no length is known for "
            f"its genes ({listing(genes.index, 3)}). Pass `gene_lengths` (--gene-lengths) for "
            'these names: a table or a GTF. For 3\' or UMI counts, the units are "umi".'
        )
    return 1000 / np.where(known, lengths, np.nan)


def _unpack(given: Any, units: str | None) -> tuple[Array, pd.Index[Any], pd.DataFrame, Any]:
    if isinstance(given, pd.DataFrame | pd.Series):
        table = pd.DataFrame(given)
        if others := [
            name
            for name, dtype in table.dtypes.items()
            if not pd.api.types.is_numeric_dtype(dtype) or str(name).lower() == "length"
        ]:
            raise InputError(
                f"The bulk's columns {listing(others)} are no samples. Put the gene names in the "
                "index and drop other annotations, or read the file with `cn.read_bulk`."
            )
        values = table.to_numpy(dtype=float, na_value=np.nan).T
        return values, table.columns, pd.DataFrame(index=table.index), None
    if not hasattr(given, "obs"):
        raise InputError(
            f"The bulk must be an AnnData or a DataFrame, not {type(given).__name__}. Open a file "
            "with `cn.read_bulk`."
        )
    matrix, stated = given.X, given.uns.get("units")
    if "tpm" in given.layers and units != "umi":  # It rests on each sample's own gene lengths.
        matrix, stated = given.layers["tpm"], "own tpm"
    values = np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=float)
    return values, given.obs_names, given.var, stated


def _require_valid(values: Array, samples: pd.Index[Any], genes: pd.Index[str]) -> None:
    if not values.size:
        raise InputError("The bulk is empty. Check the file, and any filter applied to it.")
    if not samples.is_unique:
        repeated = samples[samples.duplicated()].unique()
        raise InputError(f"The bulk repeats the samples {listing(repeated)}. Rename or merge them.")
    low, high = values.min(axis=1), values.max(axis=1)
    if (bad := ~np.isfinite(low + high)).any():
        raise InputError(
            f"The bulk has NaN (missing) or infinite values in the samples {listing(samples[bad])}"
            f", for the genes {listing(genes[~np.isfinite(values).all(axis=0)], 3)}. Drop those "
            "genes, or fill in the values."
        )
    if (low < 0).any():
        raise InputError(
            f"The bulk has negative values in the samples {listing(samples[low < 0])}, as logged "
            "or batch-corrected data do. Pass TPM or counts."
        )
    if not high.all():
        raise InputError(
            f"The bulk samples {listing(samples[high == 0])} are all zero. Drop them; or, if these "
            "are genes, transpose the table: a DataFrame must have genes as rows."
        )


def _linear(values: Array, samples: pd.Index[Any], log_base: float | None) -> Array:
    high = values.max(axis=1)
    if log_base is not None:
        if not log_base > 1 or high.max() > _LARGEST_LOGARITHM:
            raise InputError(
                f"`log_base` is {log_base:g}, and the bulk's largest value {high.max():,.4g}. Give "
                "a base above 1, and only for logged values."
            )
        return np.expm1(values * np.log(log_base))
    low = np.flatnonzero(high < _LARGEST_LOGARITHM)
    if logged := [samples[i] for i in low if _is_logged(values[i])]:
        raise InputError(
            f"The bulk samples {listing(logged)} look logged: they have fractions, and no value "
            f"above {high[low].max():.3g}. Mixtures add up only on a linear scale: pass TPM or "
            "counts, or `log_base` (--log-base) if the values are log(x + 1) to that base."
        )
    return values


def _is_logged(sample: Array) -> bool:
    shares = np.isclose(sample.sum(), [1, 100], rtol=1e-3).any()
    narrow = sample.max() < _LINEAR_RANGE * sample[sample > 0].mean()
    return bool(narrow and not shares and (sample % 1).any())


def _resolve_units(
    values: Array, units: str | None, stated: Any, has_lengths: bool
) -> tuple[str, list[str]]:
    if stated == "own tpm":
        return "tpm", []
    if stated in get_args(Units):
        if units is not None and (units in ("tpm", "fpkm")) != (stated in ("tpm", "fpkm")):
            raise InputError(
                f"`units` is {units!r}, but the file says {stated!r}, so gene length would not be "
                'removed exactly once. Leave `units` out, or correct uns["units"].'
            )
        return units or stated, []
    totals = values.sum(axis=1)
    some = values[:: 1 + len(values) // 8]
    whole = np.mean(some[some > 0] % 1 == 0) > 0.5  # Estimated counts are mostly whole.
    millions = not whole and np.allclose(totals, 1e6, rtol=1e-3)
    if units == "counts" and millions:
        return units, [
            "Every bulk sample sums to a million. It was divided by gene length, which is right "
            'for CPM; if it is TPM, pass units="tpm".'
        ]
    if units in ("tpm", "fpkm") and whole and totals.max() > 3e6:
        return units, [f"The bulk is said to be {units.upper()}, but looks like counts. {_CHOICES}"]
    if units is not None:
        return units, []
    if whole and has_lengths:
        return "counts", []
    if millions or not (whole or has_lengths or totals.max() > 1.001e6):
        return "tpm", [
            "The bulk was taken as TPM or FPKM, from its values. If it is CPM of full-length "
            'reads, pass units="counts" and gene lengths.'
        ]
    found = "holds whole numbers" if whole else f"has totals of about {np.median(totals):,.0f}"
    raise InputError(f"The bulk {found}, which doesn't tell if gene length is in it. {_CHOICES}")
