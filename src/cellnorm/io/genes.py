"""Gene lengths, symbols and transcripts, from a GTF or a table."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing
from cellnorm.io import names
from cellnorm.io.choices import Choices
from cellnorm.io.files import blamed, damaged, files_at
from cellnorm.io.tables.annotation import text_table, typed
from cellnorm.io.tables.layout import is_number

if TYPE_CHECKING:
    from collections.abc import Iterable

    from cellnorm.core.block import Array
    from cellnorm.io.files import File, PathLike

_COLUMNS = {0: "chromosome", 2: "feature", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
_GROUPED = r"(?:[1-9]\d{0,2}(?:[.,]\d{3})*|NA)?"
_TRANSCRIPT = re.compile(r"(ensembl)?(transcript|tx|target)s?(stable)?(id|name)?(version)?")
# Elsewhere, as in "AL627309.1" and "AT1G01010.2", the number tells genes or isoforms apart.
_VERSION = re.compile(r"^(ENS[A-Z]*\d+|[NX][MR]_\d+)\.\d+")


@dataclass(frozen=True)
class Annotation:
    """`genes` is indexed by gene ID; `transcripts` gives the gene ID of each transcript."""

    genes: pd.DataFrame
    transcripts: pd.Series[str]


def read_genes(path: PathLike) -> pd.DataFrame:
    """Read gene lengths and symbols.

    Parameters
    ----------
    path
        A GTF; a table with genes and their lengths or symbols; or a table of transcript, gene
        and symbol.

    Returns
    -------
    A table indexed by gene ID, with `length`, `symbol` or both. From a GTF, the length is that
    of the union of the gene's exons, as in featureCounts.
    """
    genes = read_annotation(path).genes
    if genes.columns.empty:
        raise InputError(
            f'{path} gives no gene lengths or symbols. Head their columns "length" and "symbol".'
        )
    return genes


def read_annotation(path: PathLike) -> Annotation:
    """Read what a GTF or a table says about genes and transcripts."""
    (file,) = files_at(path)
    if file.suffix == ".gff3":
        raise InputError(f"{file} is GFF3. Give the GTF of the same annotation.")
    with blamed(file):
        return _from_gtf(file) if file.suffix in (".gtf", ".gff") else _from_table(file)


def lookup(wanted: Iterable[str], among: Iterable[str]) -> Array:
    """Find each ID as it is, or else without its version; -1 where it is absent."""
    exact = {name: at for at, name in reversed(list(enumerate(among)))}
    bare = {_VERSION.sub(r"\1", name): at for name, at in exact.items()}
    found = (exact.get(name, bare.get(_VERSION.sub(r"\1", name), -1)) for name in wanted)
    return np.fromiter(found, dtype=int)


def _from_gtf(file: File) -> Annotation:
    parts = [_exons(chunk, file) for chunk in file.line_chunks(suspect_end=True)]
    if not sum(map(len, parts)):
        raise InputError(f"{file} has no exon with a gene_id. Give a whole GTF annotation.")
    exons = pd.concat(parts, ignore_index=True)
    gene, ids = pd.factorize(exons["gene_id"])
    place = pd.factorize(exons["chromosome"])[0] * 2 + (exons["strand"] == "-").to_numpy()
    # Each gene and place gets its own stretch of one long line, so one running maximum serves all.
    shift = pd.factorize(gene * (place.max() + 1) + place)[0] * (int(exons["end"].max()) + 1)
    order = np.argsort(exons["start"].to_numpy() + shift)
    start, end = ((exons[side].to_numpy() + shift)[order] for side in ("start", "end"))
    covered = np.concatenate([[-1], np.maximum.accumulate(end)[:-1]])
    fresh = np.maximum(end - np.maximum(start - 1, covered), 0)
    genes = pd.DataFrame(
        {"length": np.bincount(gene[order], fresh)}, index=pd.Index(ids, name="gene_id")
    )
    if exons["gene_name"].notna().any():
        genes["symbol"] = exons.groupby("gene_id", sort=False)["gene_name"].first()
    pairs = exons.dropna(subset="transcript_id").drop_duplicates("transcript_id")
    return Annotation(genes, pairs.set_index("transcript_id")["gene_id"])


def _exons(chunk: bytes, file: File) -> pd.DataFrame:
    lines = [
        line
        for line in chunk.splitlines()
        if line.strip() and not line.lstrip(b"\xef\xbb\xbf").startswith(b"#")
    ]
    if bad := [line for line in lines if line.count(b"\t") < 8]:
        raise damaged(file, f"the line {bad[0][:40].decode('latin-1')!r} has under nine fields")
    text = b"\n".join(line for line in lines if b"\texon\t" in line)
    if not text:
        return pd.DataFrame()
    exons = pd.read_csv(
        io.BytesIO(text),
        sep="\t",
        header=None,
        usecols=list(_COLUMNS),
        dtype={0: object, 3: np.int64, 4: np.int64, 8: object},
        quoting=csv.QUOTE_NONE,
        na_filter=False,
    ).rename(columns=_COLUMNS)
    attributes = exons.pop("attributes").tolist()
    for key in ("gene_id", "transcript_id", "gene_name"):
        spelling = "(?:gene_name|gene)" if key == "gene_name" else key  # RefSeq writes `gene`.
        pattern = re.compile(rf'{spelling} +(?<!\w{key} )(?:"([^"]+)"|([^\s";]+))')
        found = map(pattern.search, attributes)
        exons[key] = pd.Series([match and (match[1] or match[2]) for match in found], dtype=object)
    if exons["gene_id"].isna().any() or (exons["start"] > exons["end"]).any():
        raise damaged(file, "an exon has no gene_id, or ends before it starts")
    return exons


def _from_table(file: File) -> Annotation:
    table, from_workbook = text_table(file)
    roles = _roles(table)
    if "gene_id" not in roles or len(roles) == 1:
        raise InputError(
            f"{file} has the columns {listing(table.columns)}. Expected genes, and beside them "
            '"length", "symbol" or "transcript_id".'
        )
    table = pd.DataFrame({role: table[header] for role, header in roles.items()})
    table = table[table["gene_id"] != ""]
    transcripts = pd.Series(dtype=object)
    if "transcript" in table:
        transcripts = table.set_index("transcript")["gene_id"]
        table = table.drop(columns=["transcript", "length"], errors="ignore")  # A transcript's.
    if "symbol" in table:
        table["symbol"] = table["symbol"].where(~table["symbol"].isin(["", "NA"]))
    if "length" in table:
        text = table["length"]  # Beside a length of 900, "1.459" is a number of thousands.
        if text.str.fullmatch(_GROUPED).all() and text.str.fullmatch(r"\d{3}").any():
            table["length"] = table["length"].str.replace(r"[.,]", "", regex=True)
        choices = Choices(decimal="point" if from_workbook else None)
        table["length"] = typed(table["length"].tolist(), str(file), choices)
        lengths = pd.to_numeric(table["length"], errors="coerce")
        if (bad := table["length"].notna() & ~(lengths >= 0)).any():
            raise InputError(
                f"{file} has lengths that are not numbers above 0: {listing(table['length'][bad])}."
            )
        table["length"] = lengths.where(lengths > 0).astype(float)
        spread = table.groupby("gene_id")["length"].nunique()
        if (spread > 1).any():
            raise InputError(
                f"{file} gives several lengths for {listing(spread.index[spread > 1])}. Give each "
                "gene one length, or use a GTF."
            )
    return Annotation(table.drop_duplicates("gene_id").set_index("gene_id"), transcripts)


def _roles(table: pd.DataFrame) -> dict[str, str]:
    """Find the header of each column that is of use, by its name or else by its values."""
    headers, head = list(table.columns), table.head(200)
    numeric = [header for header in headers if head[header].map(is_number).mean() > 0.5]
    text = [header for header in headers if header not in numeric] or [numeric.pop(0)]
    if headers[1:2] == ["1"]:  # No header: transcript, gene and symbol, or the last two.
        first = head[text[0]]
        by_transcript = first.str.match(r"ENS[A-Z]*T\d|[NX][MR]_").any() or (
            not numeric and not first.str.match(r"ENS[A-Z]*G\d").any()
        )
        order = ["transcript", "gene_id", "symbol"][0 if by_transcript else 1 :]
        lengths = {"length": numeric[0]} if len(numeric) == 1 else {}
        return dict(zip(order, text, strict=False)) | lengths
    roles = {
        "transcript": names.column_like(_TRANSCRIPT, headers),
        "gene_id": names.column_like(names.GENE_ID, headers),
        "symbol": names.column_like(names.SYMBOL, headers),
        "length": names.column_like(names.LENGTH, headers),
    }
    free = [header for header in text if header not in roles.values()]
    unnamed = names.column_like(names.ROW_NAMES, free)
    if roles["gene_id"] is None:
        roles["gene_id"] = (
            unnamed if unnamed is not None else roles["symbol"] or next(iter(free), None)
        )
    elif roles["symbol"] is None:
        roles["symbol"] = unnamed
    if len(headers) == 2 and numeric and numeric[0] not in roles.values():
        roles["length"] = numeric[0]
    return {role: header for role, header in roles.items() if header is not None}
