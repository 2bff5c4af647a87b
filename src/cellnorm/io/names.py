"""What names tell: which axis holds the genes, and what a sample or a column is."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

import pandas as pd

from cellnorm.core.errors import InputError, listing, warn

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from cellnorm.io.choices import Choices


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# Headers are compared after `plain`.
GENE_ID = _words(
    r"(gene|feature|entrez|entrezgene|ensembl|ensemblgene|genestable)ids?|ensembl|ensg|accession|entrez"
)
SYMBOL = _words(
    r"(gene|hgnc|hugo|mgi|feature|externalgene)?symbols?|(gene|feature|externalgene|geneshort)names?"
)
GENE = _words(rf"genes?|features?|varnames|{GENE_ID.pattern}|{SYMBOL.pattern}")
CELL = _words(r"(cell|sample|spot)s?(id|name|barcode)?s?|barcodes?|obsnames|bcwells|cb")
LENGTH = _words(r"(gene|exon|exonic|effective|eff|transcript|merged)?(length|len)s?(bp)?|width")
ROW_NAMES = _words(rf"|x|id|name|index|rownames|unnamed0|{GENE.pattern}|{CELL.pattern}")

ENSEMBL = re.compile(r"ENS[A-Z]*[GT]\d{6}|FBgn\d|WBGene\d|AT[1-5CM]G\d{5}")
_GENE_NAME = _words(
    rf"{ENSEMBL.pattern}|gene[\W_]?\d|ercc-\d|mt[-.](nd|co|atp|cyb)|hla[-.]|(rp[ls]|znf|zfp|slc|"
    r"tmem|linc|fam|ccdc|ndufa|ndufb|mrp[ls]|eif|s100a|cxc[lr]|ccl|krt|col|rab|usp|ms4a)\d|"
    r"(actb|gapdh|b2m|malat1|cd3[deg]|cd79[ab]|lyz2?|nkg7|gnly|ptprc|epcam|tp53|xist|sox2)$"
)
_CELL_NAME = re.compile(r".*[ACGT]{8}|(?i:cell|sample|spot|bc)[\W_]?\d|(GSM|[SED]RR)\d{5}")
_NAMES_JUDGED = 2000

_DATE = re.compile(r"(\d\d?)[-. ](Mar|Sep|Dec)|\d{4}-(03|09|12)-(\d\d)", re.IGNORECASE)
_OTHER_DATE = re.compile(r"\d{1,4}([/.])\d\d?\1\d{2,4}")
_FAMILIES = {"mar": "MARCH", "03": "MARCH", "sep": "SEPT", "09": "SEPT", "dec": "DEC", "12": "DEC"}


def plain(header: object) -> str:
    """Reduce a header to lower-case letters and digits."""
    return re.sub(r"[\W_]", "", str(header)).lower()


def column_like(pattern: re.Pattern[str], headers: Iterable[str]) -> str | None:
    """Return the first header that a pattern describes."""
    return next((header for header in headers if pattern.fullmatch(plain(header))), None)


def share(pattern: re.Pattern[str], names: Sequence[str] | pd.Index[str]) -> float:
    """Return the share of names that start with a pattern, from a sample of them."""
    sample = names[:: len(names) // _NAMES_JUDGED + 1]
    return sum(bool(pattern.match(str(name))) for name in sample) / max(len(sample), 1)


def genes_are_rows(
    rows: Sequence[str], columns: Sequence[str], corner: str, file: object, choices: Choices
) -> bool:
    """Tell a table's orientation from its names, and from the header above the row names."""
    if choices.genes_in is not None:
        return choices.genes_in == "rows"

    def like_genes(names: Sequence[str]) -> int:
        return -1 if share(_CELL_NAME, names) > 0.5 else int(share(_GENE_NAME, names) > 0.02)

    if lead := like_genes(rows) - like_genes(columns):
        return lead > 0
    if GENE.fullmatch(plain(corner)) or CELL.fullmatch(plain(corner)):
        return bool(GENE.fullmatch(plain(corner)))
    if choices.bulk:  # The convention; and genes that were really samples would match nothing.
        return True
    raise InputError(
        f"The names in {file} don't show which way it lies: the rows are {listing(rows, 3)}, and "
        f"the columns {listing(columns, 3)}. Pass {choices.spell('genes_in', 'rows')} or "
        f"{choices.spell('genes_in', 'columns')}."
    )


def undo_dates(symbols: Sequence[str], file: object) -> list[str]:
    """Restore the symbols that a spreadsheet turned into dates, where one gene fits."""
    names = list(symbols)
    dates = {at: match for at, name in enumerate(names) if (match := _DATE.fullmatch(name))}
    if others := list(filter(_OTHER_DATE.fullmatch, names)):
        warn(f"A spreadsheet turned gene names in {file} into dates: {listing(others)}.")
    if not dates:
        return names
    taken, repeats = {name.upper() for name in names}, Counter(names[at] for at in dates)
    mouse = sum(name.istitle() for name in names) > len(names) / 2
    changes = []
    for at, match in dates.items():
        family, number = _FAMILIES[(match[2] or match[3]).lower()], int(match[1] or match[4])
        symbol = "SEP15" if (family, number) == ("SEPT", 15) else f"{family}{number}"
        # MARC1 and MARCH1 become the same date, and so do MARC2 and MARCH2.
        if repeats[names[at]] == 1 and not taken & {symbol, f"{family}F{number}"}:
            names[at] = symbol.title() if mouse else symbol
        changes.append(f"{match[0]} as {names[at]}")
    warn(f"A spreadsheet turned gene names in {file} into dates. Read {listing(changes)}.")
    return names


def distinct(names: Iterable[object]) -> list[str]:
    """Tell repeated names apart as scanpy does: the second "TBCE" becomes "TBCE-1"."""
    result = [str(name) for name in (names.tolist() if isinstance(names, pd.Index) else names)]
    taken, seen = set(result), Counter[str]()
    if len(taken) == len(result):
        return result
    for at, name in enumerate(result):
        if seen[name]:
            while f"{name}-{seen[name]}" in taken:
                seen[name] += 1
            result[at] = f"{name}-{seen[name]}"
            taken.add(result[at])
        seen[name] += 1
    return result


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table that h5ad and zarr can hold: usable headers, and no mixed columns."""
    headers = [str(name).replace("/", "_") for name in table.columns]
    headers = [name if name.strip(".") and name != "_index" else "unnamed" for name in headers]
    table = table.set_axis(distinct(headers), axis=1).rename_axis(index=None, columns=None)
    for name, column in table.items():
        if column.dtype == object:
            kind = pd.api.types.infer_dtype(column)
            if kind == "boolean":
                table[name] = column.astype("boolean")
            elif kind != "string" or column.isna().any():
                table[name] = column.map(str, na_action="ignore").astype("category")
    return table


def is_gene_or_barcode(name: str) -> bool:
    """Whether a field is surely no header."""
    return bool(ENSEMBL.match(name) or re.search(r"[ACGT]{8}", name))
