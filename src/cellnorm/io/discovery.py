"""Finding the samples in folders and archives, and naming them."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError, listing
from cellnorm.io.files import File, files_in
from cellnorm.io.matrix import left_out

if TYPE_CHECKING:
    from collections.abc import Sequence
    from contextlib import ExitStack

    from cellnorm.io.choices import Choices

R_SUFFIXES = (".rds", ".rdata", ".rda", ".robj")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".txt", ".tab", ".gct", ".counts", ".count", ".out", *WORKBOOKS)
_OBJECTS = (".h5ad", ".loom", *R_SUFFIXES)

# What pipelines add to a sample's name, in folders and in files.
_PIPELINE_WORDS = re.compile(
    r"((^|[._ -])(outs|per_sample_outs|multi"
    r"|(sample_)?(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_mex|_h5)?"
    r"|feature_bc_matrix|(un)?filtered|raw|matrix|counts?|dge|cells_x_genes|quants_mat"
    r"|alevin|Solo\.out|Gene(Full\w*)?|(un)?spliced|mature|nascent|ambiguous|total|htseq"
    r"|featurecounts|quant|abundance|genes|isoforms))+[._ -]*$",
    re.IGNORECASE,
)
_NOT_COUNTS = re.compile(
    r"molecule_info|probe_bc_matrix|UniqueAndMult|(^|/)(analysis|spatial|Velocyto|SJ)/|_tcc\."
)
_GENOME_FOLDER = re.compile(r"(?<=_gene_bc_matrices)(_mex)?/[^/]+(?=/)")
_UNFILTERED = re.compile(r"(?<![a-z])(raw|unfiltered)(?![a-z])", re.IGNORECASE)

# In a folder of bulk samples, the first of these that any file matches is read.
_BULK_OUTPUTS = (
    r"quant\.sf$",
    r"abundance\.tsv$",
    r"\.genes\.results$",
    r"ReadsPerGene\.out\.tab$",
    r"star_gene_counts\.tsv$",
    r"\.isoforms\.results$",
    r"\.sf$",
)
_BULK_ENDINGS = re.compile(
    r"([._-]?ReadsPerGene\.out\.tab|[._-]?Aligned\.[\w.]*bam|(\.sorted)?\.(bam|sam|cram)"
    r"|\.htseq.*|(\.(genes|isoforms))?\.results|(^|\.)quant(\.genes)?\.sf|(^|[._])abundance\.tsv"
    r"|\.rna_seq\.augmented_star_gene_counts\.tsv|\.(csv|tsv|txt|tab|counts?|out|sf|xlsx?))$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Found:
    """A file of counts, and the files beside it if it came from a folder or an archive."""

    file: File
    beside: Sequence[File] | None = None


def cell_files(given: File, choices: Choices, stack: ExitStack) -> list[Found]:
    """Return one file for each sample: the filtered matrix, where there are several."""
    if not given.is_collection:
        return [Found(given)]
    files = files_in(given, stack)
    places = {file: file.path.relative_to(given.path).as_posix() for file in files}
    usable = [file for file in files if not _NOT_COUNTS.search(places[file])]
    matrices = [file for file in usable if file.suffix in (".mtx", ".h5")]
    objects = [file for file in usable if file.suffix in _OBJECTS or file.is_zarr]
    tables = [file for file in usable if file.suffix in TABLES]
    chosen = matrices or objects or tables
    if not chosen:
        raise InputError(f"{given} holds no file of counts. It has: {listing(places.values())}.")
    cure = "Give such a file itself to read it."
    if matrices:
        left_out(given, "the files", map(places.get, objects), cure)
    if chosen is not tables:
        read = {file.name.partition("_")[0] for file in chosen}
        lost = [f for f in tables if f.name[:3] == "GSM" and f.name.partition("_")[0] not in read]
        left_out(given, "the files", map(places.get, lost), cure)
    # Parse's pipeline writes each sample, and all of them again.
    chosen = [file for file in chosen if re.match(r"all-(sample|well)/", places[file])] or chosen

    samples = defaultdict(list)
    for file in chosen:
        samples[*_telling_parts(file)].append(file)
    top = tuple(_telling_parts(File(given.path / "matrix.mtx")))
    if len(samples) > 1 and all(_UNFILTERED.search(places[file]) for file in samples.get(top, [])):
        samples.pop(top, None)  # The pool of `cellranger multi`, beside its samples.
    return [Found(_best(rivals, places, given, choices), files) for rivals in samples.values()]


def _best(rivals: list[File], places: dict[File, str], given: File, choices: Choices) -> File:
    def rank(file: File) -> tuple[bool, bool]:
        return bool(_UNFILTERED.search(places[file])), file.suffix != ".h5"

    by_name = {file.path.with_name(file.name): file for file in rivals}  # Packed and unpacked.
    best = [file for file in by_name.values() if rank(file) == min(map(rank, rivals))]
    if all(
        file.suffix == ".mtx" and _GENOME_FOLDER.search(_absolute(file).as_posix()) for file in best
    ):
        genomes = {file.path.parent.name: file for file in best}
        return genomes[choices.pick("genome", genomes, "genome", given)]
    if len(best) > 1:
        raise InputError(
            f"{given} holds several matrices of the same cells: "
            f"{listing(map(places.get, best))}. Give the path of the one to read."
        )
    return best[0]


def bulk_files(given: File, stack: ExitStack) -> list[File]:
    """Return the files of one quantifier in a folder or an archive, or else its tables."""
    if not given.is_collection:
        return [given]
    files = files_in(given, stack)
    tables = [file for file in files if file.suffix in TABLES and "filelist" not in file.name]
    for pattern in _BULK_OUTPUTS:
        if outputs := [file for file in files if re.search(pattern, file.name)]:
            return outputs
    if not tables:
        names = [file.name for file in files]
        raise InputError(f"{given} holds no table of bulk samples. It has: {listing(names)}.")
    return tables


def cell_sample_names(files: Sequence[File]) -> list[str]:
    """Name each file's sample by the end of its path, less the words that pipelines add."""
    return _shortest_distinct(list(map(_telling_parts, files)), files)


def bulk_sample_names(files: Sequence[File]) -> list[str]:
    """Name each file's sample by the file less its tool's ending, or else by its folder."""
    paths = [[*_absolute(file).parent.parts[1:], without_ending(file.name)] for file in files]
    return _shortest_distinct([list(filter(None, parts)) for parts in paths], files)


def without_ending(name: str) -> str:
    """Drop what an aligner or a quantifier added to a sample's name."""
    return _BULK_ENDINGS.sub("", name)


def _absolute(file: File) -> Path:
    return Path(os.path.normpath(file.path.absolute()))


def _telling_parts(file: File) -> list[str]:
    parts = _GENOME_FOLDER.sub("", _absolute(file).as_posix()).split("/")
    parts[-1] = Path(file.name).stem
    bare = (re.sub(r"\.(tar(\.\w+)?|tgz|zip)$", "", part) for part in parts)
    return [name for part in bare if (name := _PIPELINE_WORDS.sub("", part))]


def _shortest_distinct(paths: list[list[str]], files: Sequence[File]) -> list[str]:
    while all(len(parts) > 1 for parts in paths) and len(paths) > 1:
        if len({parts[-1] for parts in paths}) > 1:
            break
        paths = [parts[:-1] for parts in paths]  # An ending that all share names none of them.
    for depth in range(1, max(map(len, paths)) + 2):
        names = ["_".join(parts[-depth:]) for parts in paths]
        if max(Counter(names).values()) == 1:
            return names
    return (
        [file.name for file in files]
        if len({f.name for f in files}) == len(files)
        else [str(file) for file in files]
    )
