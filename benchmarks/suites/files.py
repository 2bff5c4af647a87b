"""Reading each format that scanpy also reads, at 20,000 cells."""

import gzip
import shutil
from importlib.metadata import version

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.io

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import CACHE, simulated

CELLS = 20000
DENSE_GENES = 4000  # Text tables hold the first genes only, so that the peer ends in seconds.


def write_folder(adata, path, packed=True):
    path.mkdir()
    ending = ".gz" if packed else ""
    genes = pd.DataFrame({"id": adata.var_names, "name": adata.var_names})
    genes = genes.assign(kind="Gene Expression") if packed else genes
    for name, table in (("features" if packed else "genes", genes), ("barcodes", adata.obs[[]])):
        table.to_csv(path / f"{name}.tsv{ending}", sep="\t", header=False, index=name == "barcodes")
    scipy.io.mmwrite(
        path / "matrix.mtx", adata.X.astype(np.int32 if packed else np.float32).T.tocoo()
    )
    if packed:
        with (
            (path / "matrix.mtx").open("rb") as text,
            gzip.open(path / "matrix.mtx.gz", "wb", 4) as out,
        ):
            shutil.copyfileobj(text, out)
        (path / "matrix.mtx").unlink()


def write_h5(adata, path):
    """Use Cell Ranger's own types, chunks and filters."""
    names = adata.var_names.to_numpy(dtype="S")
    with h5py.File(path, "w") as file:
        for name, values in {
            "data": adata.X.data.astype(np.int32),
            "indices": adata.X.indices.astype(np.int64),
            "indptr": adata.X.indptr.astype(np.int64),
        }.items():
            file.create_dataset(
                f"matrix/{name}",
                data=values,
                chunks=(80000,),
                maxshape=(None,),
                compression="gzip",
                shuffle=True,
            )
        file["matrix/shape"] = adata.shape[::-1]
        file["matrix/barcodes"] = adata.obs_names.to_numpy(dtype="S")
        file["matrix/features/id"] = file["matrix/features/name"] = names
        file["matrix/features/feature_type"] = np.full(len(names), b"Gene Expression")
        file["matrix/features/genome"] = np.full(len(names), b"GRCh38")


def write_table(adata, path):
    counts = adata.X[:, :DENSE_GENES].T.tocsr().astype(np.int32)
    words = np.array([str(count) for count in range(counts.max() + 1)], dtype=object)
    with gzip.open(path, "wt", 4) if path.suffix == ".gz" else path.open("w") as file:
        file.write(",".join(["gene", *adata.obs_names]) + "\n")
        for gene, row in zip(adata.var_names, counts, strict=False):
            file.write(",".join([gene, *words[row.toarray()[0]]]) + "\n")


def write_workbook(adata, path):
    adata[:, :25].to_df().astype(int).rename_axis("cell").to_excel(path, sheet_name="counts")


def write_packed(adata, path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path, compression="gzip")


# Each format's file, its writer, and scanpy's reader.
FORMATS = {
    "Matrix Market folder, gzip": ("v3", write_folder, "read_10x_mtx"),
    "Matrix Market folder, plain, real": (
        "v2_real",
        lambda a, p: write_folder(a, p, False),
        "read_10x_mtx",
    ),
    "Cell Ranger .h5": ("v3.h5", write_h5, "read_10x_h5"),
    "h5ad": ("plain.h5ad", cn.write, "read_h5ad"),
    "h5ad, gzip": ("packed.h5ad", write_packed, "read_h5ad"),
    "zarr": ("store.zarr", cn.write, "read_zarr"),
    f"CSV, {DENSE_GENES:,} genes": ("table.csv", write_table, "read_csv"),
    f"CSV, gzip, {DENSE_GENES:,} genes": ("table.csv.gz", write_table, "read_csv"),
    "workbook, 25 genes": ("cells.xlsx", write_workbook, "read_excel"),
}


def example(name, write):
    path = CACHE / "files" / name
    if not path.exists():
        draft = path.with_name(f"draft_{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        write(anndata.read_h5ad(simulated(CELLS)), draft)
        draft.rename(path)
    return path


def ours(path):
    read = cn.read
    return lambda: read(path)


def peer(path, reader):
    import scanpy as sc

    read = getattr(sc, reader, None) or getattr(anndata.io, reader)
    return lambda: read(path, *(["counts"] if reader == "read_excel" else []))


def rows():
    for job, (name, write, reader) in FORMATS.items():
        path = example(name, write)
        for threads in (1, 2) if "Matrix" in job else (1,):
            yield harness.versus(
                job,
                f"{CELLS:,} cells",
                threads,
                harness.python(ours, path, threads=threads),
                f"scanpy {version('scanpy')}",
                harness.python(peer, path, reader, threads=threads),
            )
