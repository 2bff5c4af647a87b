"""Writing results as plain files that R and Seurat read."""

from __future__ import annotations

import csv
import io
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse
from xopen import xopen

from cellnorm.core import provenance, slots
from cellnorm.core.errors import InputError, listing
from cellnorm.core.source import is_lazy, source_of
from cellnorm.core.storage import atomic, check_output
from cellnorm.io.choices import Choices
from cellnorm.io.counts_slot import counts_slot
from cellnorm.io.names import distinct

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData

    from cellnorm.core.block import Block
    from cellnorm.io.files import PathLike

_LIST = "contents.csv"
_CSV_VALUES = 2**20


def export(
    adata: AnnData, folder: PathLike, *, keys: Iterable[str] | None = None
) -> pd.Series[str]:
    """Write the counts, the results and the tables of cells and genes, whole or not at all.

    Sparse matrices become Matrix Market folders in Cell Ranger's layout. Size factors, residuals
    and components become CSV files with a row for each cell.

    Parameters
    ----------
    adata
        Data with results from `cn.pp`.
    folder
        A new or empty folder, or an earlier export, which is replaced.
    keys
        The results to write. By default, all.

    Returns
    -------
    What each file holds, by name. It is also written, as `contents.csv`.
    """
    folder = check_folder(folder, force=True, inputs=[adata.filename] if adata.isbacked else [])
    adata = slots.copy_of(adata) if adata.isbacked else adata
    stored = [name for name, value in adata.uns.items() if provenance.is_record(value)]
    keys = stored if keys is None else [keys] if isinstance(keys, str) else list(keys)
    records = {key: provenance.record_of(adata, key) for key in keys}
    cells, genes = distinct(adata.obs_names), distinct(adata.var_names)
    if broken := [name for name in (*cells, *genes) if set(name) & set("\t\r\n")]:
        raise InputError(f"A name can't hold a tab or a line break: rename {listing(broken)}.")
    features = pd.DataFrame({"id": adata.var.get("gene_ids", genes), "name": genes}).astype(str)
    held: dict[str, str] = {}

    with atomic(folder) as draft:
        draft.mkdir()

        def place(name: str, content: str) -> Path:
            if name.lower() in map(str.lower, (*held, _LIST)):
                raise InputError(f"Two files would be called {name}. Use another `key_added`.")
            held[name] = content
            return draft / name

        def table(name: str, content: str, values: Any, index: list[str], label: str) -> None:
            frame = pd.DataFrame(values).set_axis(index)
            frame.to_csv(place(name, content), index_label=label, quoting=csv.QUOTE_NONNUMERIC)

        table("cells.csv", "the table of cells", adata.obs, cells, "cell")
        table("genes.csv", "the table of genes", adata.var, genes, "gene")
        if (counts := _counts(adata, records)) is not None:
            _write_folder(place("counts", "raw counts"), counts, cells, features)
        for key, record in records.items():
            values = adata.X if provenance.state(adata, "X") == key else None
            values = adata.layers.get(key, values)
            if values is not None and _is_sparse(values):
                _write_folder(place(key, f"{record['method']} values"), values, cells, features)
            elif values is not None:
                _write_csv(place(f"{key}.csv", f"{record['method']} values"), values, cells, genes)
            if key in adata.obsm:
                chosen = np.array(genes)[adata.var[f"{key}_in_obsm"].to_numpy(dtype=bool)]
                if len(chosen) != adata.obsm[key].shape[1]:
                    raise InputError(
                        f'Genes were dropped after obsm["{key}"] was made. Run it again.'
                    )
                path = place(f"{key}_features.csv", f"{record['method']} values of chosen genes")
                _write_csv(path, adata.obsm[key], cells, chosen.tolist())
        factors = {k: adata.obs[n] for k in records if (n := f"{k}_size_factor") in adata.obs}
        if factors:
            table("size_factors.csv", "size factors, by result", factors, cells, "cell")
        for name, content, values, index, label in (
            ("pca.csv", "principal components", adata.obsm.get("X_pca"), cells, "cell"),
            ("pca_loadings.csv", "their loadings", adata.varm.get("PCs"), genes, "gene"),
        ):
            if values is not None:
                columns = {f"PC_{at}": column for at, column in enumerate(np.asarray(values).T, 1)}
                table(name, content, columns, index, label)
        contents = pd.Series(held, name="content").rename_axis("file")
        contents.to_csv(draft / _LIST)
    return contents


def check_folder(folder: PathLike, *, force: bool, inputs: Iterable[PathLike]) -> Path:
    """Refuse, before any work, a folder whose replacement would lose anything but an export."""
    folder = Path(folder)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the name of a folder.")
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    ours = {_LIST, ".DS_Store"} if (folder / _LIST).is_file() else set()
    if ours:
        with (folder / _LIST).open(encoding="utf-8", errors="replace") as listed:
            rows = list(csv.reader(listed))
        ours = (
            ours | {row[0] for row in rows if row} if rows[:1] == [["file", "content"]] else set()
        )
    if foreign := sorted(present - ours):
        raise InputError(f"{folder} holds other files: {listing(foreign)}. Choose a new folder.")
    return check_output(folder, force=force or not present, inputs=inputs)


def _counts(adata: AnnData, records: dict[str, dict[str, Any]]) -> Any:
    """Return the counts that the results were made from, for the genes of `adata`."""
    used = {provenance.source_slot(record) for record in records.values()}
    if len(used) == 1 and (used != {None} or not provenance.state(adata, "X")):
        slot = used.pop()
    else:
        slot = counts_slot(adata, "The data", Choices())
    matrix = slots.matrix_in(adata, slot)
    if slots.is_raw(adata, slot):
        from cellnorm.core.dataset import positions

        return matrix[:, positions(adata.var_names, adata.raw.var_names, "gene", "raw")]
    return matrix


def _is_sparse(matrix: Any) -> bool:
    return sparse.issparse(matrix._meta if is_lazy(matrix) else matrix)


def _write_folder(folder: Path, matrix: Any, cells: list[str], features: pd.DataFrame) -> None:
    folder.mkdir()
    # Names are written as they are, and in quotes only if they hold one.
    for name, table in (
        ("barcodes", pd.Series(cells)),
        ("features", features.assign(kind="Gene Expression")),
    ):
        table.to_csv(folder / f"{name}.tsv.gz", sep="\t", header=False, index=False)
    source = source_of(matrix)
    n_values = sum(source.map(_n_values, "Counting"))
    with xopen(folder / "matrix.mtx.gz", "wb", compresslevel=1, threads=0) as file:
        file.write(
            b"%%%%MatrixMarket matrix coordinate real general\n%d %d %d\n"
            % (len(features), len(cells), n_values)
        )
        file.writelines(source.map(_entries, "Writing"))


def _n_values(block: Block) -> int:
    return len(block.data)


def _entries(block: Block) -> bytes:
    cells = np.repeat(
        np.arange(block.start, block.rows.stop, dtype=np.int32), np.diff(block.indptr)
    )
    data = block.data
    if (data == np.floor(data)).all() and np.abs(data).max(initial=0) < 2**31:
        data = data.astype(np.int32)  # Otherwise 10 is written as 1E1.
    shape = (block.n_genes, block.rows.stop)
    return _formatted(sparse.coo_array((data, (block.indices, cells)), shape=shape))


def _formatted(matrix: Any) -> bytes:
    """Return SciPy's lines for a matrix, less their header: the shortest digits that round-trip."""
    text = io.BytesIO()
    scipy.io.mmwrite(text, matrix, symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):
        pass
    return text.read()


def _write_csv(path: Path, matrix: Any, cells: list[str], genes: list[str]) -> None:
    step = _CSV_VALUES // len(genes) + 1
    with path.open("wb") as file:
        file.write(b",".join(map(_quoted, ["cell", *genes])) + b"\n")
        rows = source_of(matrix).map(partial(_lines, step), "Writing")
        for cell, line in zip(cells, (line for block in rows for line in block), strict=True):
            file.writelines((_quoted(cell), b",", line, b"\n"))


def _lines(step: int, block: Block) -> list[bytes]:
    lines = []
    for part in block.parts(step):
        text = np.frombuffer(_formatted(part.csr().toarray().T), np.uint8).copy()
        ends = np.flatnonzero(text == ord("\n"))
        text[ends] = ord(",")
        text[ends[block.n_genes - 1 :: block.n_genes]] = ord("\n")
        lines += text.tobytes().splitlines()
    return lines


def _quoted(name: str) -> bytes:
    return b'"%s"' % name.replace('"', '""').encode()
