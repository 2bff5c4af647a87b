import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cellnorm as cn
from tests.io.examples import FILES, written

BULK = FILES / "bulk"
GTF = FILES / "gtf/ensembl_style.gtf"
SAMPLES = ["mixA", "mixB", "mixC"]


@pytest.mark.parametrize("gtf", ["ensembl_style.gtf", "gencode_style.gtf.gz", "t2g.txt"])
def test_salmon_is_summed_as_tximport_sums_it(gtf):
    bulk = cn.read_bulk(BULK / "salmon", gtf=FILES / "gtf" / gtf)
    wanted = pd.read_csv(BULK / "salmon_expected_genes.csv", index_col=0)
    assert [name.partition(".")[0] for name in bulk.var_names] == wanted.index.tolist()
    assert bulk.var["symbol"].iloc[0] == "TBC1D12"
    for name, values in (("counts", bulk.X), *((n, bulk.layers[n]) for n in ("tpm", "length"))):
        found = bulk.layers["tpm"] > 0  # tximport fills in the lengths of silent genes.
        assert_allclose(values[found], wanted.filter(like=name).T.to_numpy()[found], rtol=1e-6)


def test_rsem_isoforms_sum_to_its_genes():
    summed = cn.read_bulk(BULK / "mixA.isoforms.results", gtf=GTF)
    genes = cn.read_bulk(BULK / "rsem/mixA.genes.results")
    assert_allclose(summed.X, genes.X, atol=0.02)
    assert_allclose(summed.layers["tpm"], genes.layers["tpm"], atol=0.02)


@pytest.mark.parametrize("name", ["htseq", "star", "counts_v1_3.gct", "expressionset.rds"])
def test_counters_agree(name):
    bulk = cn.read_bulk(BULK / name)
    assert bulk.obs_names.tolist() == SAMPLES
    assert_array_equal(bulk.X, pd.read_table(BULK / "featurecounts.txt", header=1).iloc[:, 6:].T)


@pytest.mark.parametrize(
    ("name", "units"),
    [
        *((name, "counts") for name in ("featurecounts.txt", "htseq", "star", "rsem")),
        ("tpm_decimal_comma.csv", "tpm"),
        *((name, None) for name in ("log2_tpm.tsv", "merged_gene_counts.tsv")),
    ],
)
def test_units_only_when_the_file_tells(name, units):
    assert cn.read_bulk(BULK / name).uns.get("units") == units


def test_lengths_are_those_of_featurecounts():
    lengths = cn.read_bulk(BULK / "featurecounts.txt").var["length"].tolist()
    assert cn.io.read_genes(GTF)["length"].tolist() == lengths
    assert cn.read_bulk(BULK / "counts_v1_3.gct").var["length"].tolist() == lengths
    gencode = FILES / "gtf/gencode_style.gtf.gz"
    assert cn.read_bulk(BULK / "htseq", gtf=gencode).var["length"].tolist() == lengths
    by_symbol = cn.read_bulk(BULK / "tpm_decimal_comma.csv", gtf=GTF).var
    assert by_symbol.loc["TBC1D12", "length"] == lengths[0]
    assert np.isnan(by_symbol.loc["TBCE", "length"])


@given(
    st.lists(
        st.tuples(
            st.sampled_from("AB"), st.sampled_from("XY"), st.integers(1, 50), st.integers(0, 20)
        ),
        min_size=1,
    )
)
def test_length_is_the_union_of_exons(tmp_path, exons):
    lines, bases = [], {}
    for gene, place, start, span in exons:
        labels = f'ref_gene_id "Z"; gene_id "{gene}";'
        lines.append(f"{place}\t.\texon\t{start}\t{start + span}\t.\t+\t.\t{labels}\n")
        bases.setdefault(gene, set()).update((place, at) for at in range(start, start + span + 1))
    genes = cn.io.read_genes(written(tmp_path, "genes.gtf", "".join(lines)))
    assert genes["length"].to_dict() == {gene: len(own) for gene, own in bases.items()}


@pytest.mark.parametrize(
    "text",
    [
        "gene,length\nA,1500\nB,900\n",
        "A\t1500\nB\t900\n",
        "gene;length\nA;1.500\nB;900\n",
        "Length;Symbol\n1500,0;A\n900,0;B\n",
        '"","x"\n"A",1500\n"B",900\n',
    ],
)
def test_lengths_from_a_table(tmp_path, text):
    assert cn.io.read_genes(written(tmp_path, "genes.txt", text))["length"].to_dict() == {
        "A": 1500,
        "B": 900,
    }


@pytest.mark.parametrize(("forward", "wanted"), [(50, 100), (95, 95), (3, 97), (70, None)])
def test_star_strand(tmp_path, forward, wanted):
    text = f"N_unmapped\t9\t9\t9\nN_noFeature\t1\t500\t2\nA\t100\t{forward}\t{100 - forward}\n"
    path = written(tmp_path, "aReadsPerGene.out.tab", text)
    assert cn.read_bulk(path, strand="forward").X.tolist() == [[forward]]
    if wanted is None:
        with pytest.raises(cn.InputError, match="--strand forward"):
            cn.read_bulk(path)
    else:
        assert cn.read_bulk(path).X.tolist() == [[wanted]]


def test_gdc_counts(tmp_path):
    text = (
        "# gene-model: GENCODE v36\ngene_id\tgene_name\tgene_type\tunstranded\tstranded_first\t"
        "stranded_second\ttpm_unstranded\nN_unmapped\t\t\t5\t5\t5\t\n"
        "ENSG00000000003.15\tTSPAN6\tcoding\t10\t6\t4\t1.5\n"
        "ENSG00000000005.6\tTNMD\tcoding\t3\t1\t2\t0.25\n"
    )
    written(tmp_path, "case/a1.rna_seq.augmented_star_gene_counts.tsv", text)
    written(tmp_path, "MANIFEST.txt", "id\tsize\na1\t5\n")
    bulk = cn.read_bulk(tmp_path)
    assert bulk.to_df().to_dict("index") == {"a1": {"TSPAN6": 10, "TNMD": 3}}
    assert bulk.layers["tpm"].tolist() == [[1.5, 0.25]]


def test_files_are_matched_by_gene(tmp_path):
    folder = shutil.copytree(BULK / "htseq", tmp_path / "htseq")
    lines = (folder / "mixB.htseq.txt").read_text().splitlines(keepends=True)
    written(folder, "mixB.htseq.txt", "".join(lines[199::-1] + lines[200:]))
    assert_array_equal(cn.read_bulk(folder).X, cn.read_bulk(BULK / "htseq").X)
    written(folder, "mixB.htseq.txt", "".join(lines[1:]))
    with pytest.raises(cn.InputError, match=r"mixB\.htseq\.txt list different genes"):
        cn.read_bulk(folder)
    with pytest.raises(cn.InputError, match="different tools"):
        cn.read_bulk([BULK / "htseq", BULK / "rsem"])


def test_the_wrong_annotation_and_the_wrong_file(tmp_path):
    with pytest.raises(cn.InputError, match="No name in the samples"):
        cn.read_bulk(BULK / "salmon", gtf=written(tmp_path, "t2g.txt", "ENST00000000001\tG\n"))
    with pytest.raises(cn.InputError, match="featureCounts' report"):
        cn.read_bulk(BULK / "featurecounts.txt.summary")


def test_bulk_survives_h5ad(tmp_path):
    bulk = cn.read_bulk(BULK / "salmon", gtf=GTF)
    cn.write(bulk, tmp_path / "bulk.h5ad")
    copy = cn.read_bulk(tmp_path / "bulk.h5ad")
    assert_array_equal(copy.layers["tpm"], bulk.layers["tpm"])
    assert (copy.uns["units"], copy.obs_names.tolist()) == ("counts", SAMPLES)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("featurecounts.txt", []),
        ("salmon", ["--gtf", GTF]),
        ("rsem", []),
        ("kallisto", ["--gene-lengths", GTF]),
        ("star", ["--gtf", GTF]),
    ],
)
def test_deconvolution_from_each_tool(command, tmp_path, name, flags):
    reference = [
        "--reference",
        FILES / "cellranger/v3",
        "--obs",
        FILES / "text/metadata_shuffled.csv",
    ]
    status, _, err = command(
        "deconvolve", BULK / name, *reference, *flags, "--no-intervals", "-o", tmp_path / "out"
    )
    assert status == 0, err
    found = pd.read_csv(tmp_path / "out/cell_fractions.csv", index_col=0)
    wanted = pd.read_csv(BULK / "true_fractions.csv", index_col=0)
    assert np.abs((found - wanted).to_numpy()).max() < 0.05
