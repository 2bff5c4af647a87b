"""Tables as people save them."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import cellnorm as cn
from tests.io.examples import FILES, written
from tests.support import dense

CLEAN = pd.DataFrame(
    [[57, 0.5, 1200.25], [0, 3, 2], [10432, 7, 0], [1, 2, 3]],
    index=pd.Index(["CD4", "NA", "HLA-A", "Su(var)3 9"], name="gene"),
    columns=["liver 1", "b;2", "3"],
)


@settings(max_examples=100)
@given(
    separator=st.sampled_from("\t,;| "),
    comma=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    above=st.sampled_from(
        [
            "",
            "\ufeff",
            "Table S1\n\n",
            "Counts, by gene of liver cells\n",
            "# v2\n",
            "Title{0}{0}{0}\n",
        ]
    ),
    trailing=st.booleans(),
    corner=st.sampled_from(["gene", "", False]),
)
def test_any_way_of_saving(tmp_path, separator, comma, quoting, ending, above, trailing, corner):
    text = CLEAN.to_csv(
        sep=separator,
        decimal="," if comma else ".",
        quoting=csv.QUOTE_ALL if separator == " " else quoting,
        lineterminator="\n",
        index_label=corner,
    )
    if trailing and corner is not False:
        text = text.replace("\n", f"{separator}\n")
    path = written(tmp_path, "table.txt", (above.format(separator) + text).replace("\n", ending))
    for adata in (cn.read_bulk(path), cn.read(path, genes_in="rows")):
        assert adata.obs_names.tolist() == CLEAN.columns.tolist()
        assert adata.var_names.tolist() == CLEAN.index.tolist()
        assert_array_equal(dense(adata.X), CLEAN.T)


@pytest.mark.parametrize(
    "text",
    [
        "gene,a,b\nA,1,2,\nB,3000,4,\n",
        "gene,a,b,\nA,1,2\nB,3000,4\n",
        "gene, a, b\nA, 1, 2\nB, 3e3, 4\n",
        "gene   a   b\nA      1   2\nB   3000   4\n",
        ",gene,a,b\n,A,1,2\n,,,\n,B,3000,4\n",
        "a,b,gene\n1,2,A\n3000,4,B\n",
        "a,b,Length,Strand,Geneid\n1,2,900,+,A\n3000,4,800,-,B\n",
        "strand,gene,a,b\n+,A,1,2\n-,B,3000,4\n",
        'gene,a,b,description\nA,1,2,first\nB,3000,4,"a, b"\n',
        "gene,entrez,length,a,b\nA,920,1500,1,2\nB,921,900,3000,4\n",
        "#gene\ta\tb\nA\t1\t2\n# a note\nB\t3000\t4\n",
        "group,x,x\ngene,a,b\nA,1,2\nB,3000,4\n",
        "gene,a,b,Total\nA,1,2,3\nB,3000,4,3004\nTotal,3001,6,3007\n",
        "gene;a;b\nA;1,0;2,0\nB;3.000,0;4,0\n",
        "gene;a;b\nA;1;2\nB;3 000;4\n",
        "sep=;\ngene;a;b\nA;1;2\nB;3000;4\n",
        "gene,a_TPM,a_count,b_TPM,b_count\nA,0.1,1,0.2,2\nB,0.9,3000,0.8,4\n",
        "sample,A,B\na,1,3000\nb,2,4\n",
        "gene,sample,count\nA,a,1\nA,b,2\nB,a,3000\nB,b,4\n",
    ],
)
def test_layouts(tmp_path, text):
    frame = cn.read_bulk(written(tmp_path, "table.csv", text)).to_df()
    assert frame.to_dict("index") == {"a": {"A": 1, "B": 3000}, "b": {"A": 2, "B": 4}}


def test_names_that_are_numbers(tmp_path):
    bulk = cn.read_bulk(written(tmp_path, "table.csv", "gene,101,007\n920,1,2\n0921,3,4\n"))
    assert (bulk.obs_names.tolist(), bulk.var_names.tolist()) == (["101", "007"], ["920", "0921"])
    assert_array_equal(bulk.X, [[1, 3], [2, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene,a,b\nA,1,2\nB,3\nC,1,1\nD,1,1\n", "Line 3 .* has 2 fields"),
        ("gene,a,b\nA,1\nB,3,4\nC,1,1\nD,1,1\n", "Lines 1 and 2"),
        ("gene,a,b\nA,1,2\nB,3,4,5\nC,1,1\n", "Line 3 .* has 4 fields"),
        ("gene,a,b\nA,1,\nB,3,4\n", "Line 2 .* 'b', has a missing value"),
        ("gene,a,b\nA,NA,NA\nB,3,4\n", "Line 2 .* missing value"),
        ("gene,a,b\nA,1,2\nB,3,4%\n", "'4%', which is not a number"),
        ("gene;a;b\nA;1,5;2.5\nB;3;4\n", "not a number"),
        ("gene,a,b\ntype,T,B\nA,1,2\nB,3,4\n", "both look like its header"),
        ("gene,a,\nA,1,2\nB,3,4\n", "Column 3 .* has no name"),
        ("A,10,20\nB,3,4\n", "has no header"),
        ("a,b\n1,2\n3,4\n", "have no names"),
        ("ENSG00000000003\tn/a\nENSG00000000005\t4\n", "missing value"),
        ("gene;a;b\nA;1.234;2\nB;3;4\n", "--bulk-decimal point"),
        ("gene,a,b\n", "no table of numbers"),
        ("\n\n", "is empty"),
        ("gene,a\nA,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, text, message):
    with pytest.raises(cn.InputError, match=message):
        cn.read_bulk(written(tmp_path, "table.csv", text))


def test_the_decimal_mark_can_be_given(tmp_path):
    path = written(tmp_path, "table.csv", "gene;a\nA;1,234\nB;3\n")
    assert cn.read_bulk(path, decimal="point").X[0, 0] == 1234
    assert cn.read_bulk(path, decimal="comma").X[0, 0] == 1.234


def test_a_late_fraction_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("cellnorm.io.tables.numbers.CHUNK_BYTES", 100)
    rows = "".join(f"G{gene};1;2\n" for gene in range(500))
    bulk = cn.read_bulk(written(tmp_path, "table.csv", f"gene;a;b\n{rows}Z;2,5;3000000000\n"))
    assert_array_equal(bulk.X[:, -1], [2.5, 3e9])


def test_orientation_is_asked_when_names_are_silent(tmp_path):
    path = written(tmp_path, "table.csv", ",x,y,z\np,1,2,3\nq,4,5,6\n")
    with pytest.raises(cn.InputError, match="--genes-in rows"):
        cn.read(path)
    assert cn.read(path, genes_in="rows").shape == (3, 2)
    assert cn.read(path, genes_in="columns").shape == (2, 3)


def test_cells_in_rows_keep_their_labels(tmp_path):
    text = "cell,type,cluster,ACTB,CD3E\nx,T,1,5,2\ny,B,2,7,0\n"
    adata = cn.read(written(tmp_path, "table.csv", text))
    assert adata.var_names.tolist() == ["ACTB", "CD3E"]
    assert adata.obs.to_dict("list") == {"type": ["T", "B"], "cluster": [1, 2]}


def test_a_table_of_normalized_cells_is_refused(tmp_path):
    np.log1p(cn.read(FILES / "cellranger/v3").to_df()).to_csv(tmp_path / "log.csv")
    with pytest.raises(cn.InputError, match="holds no counts: the table looks log-normalized"):
        cn.read(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("sheets", "read"), [(["TPM", "Raw counts"], 1), (["day 1", "day 2"], None)]
)
def test_sheets(tmp_path, sheets, read):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        for scale, sheet in enumerate(sheets, 1):
            (CLEAN * scale).to_excel(book, sheet_name=sheet, startrow=2, startcol=1)
    assert_array_equal(cn.read_bulk(path, sheet=sheets[0]).X, CLEAN.T)
    if read is None:
        with pytest.raises(cn.InputError, match='--bulk-sheet "day 1"'):
            cn.read_bulk(path)
    else:
        assert_array_equal(cn.read_bulk(path).X, 2 * CLEAN.T)


def test_dates_become_genes_only_where_one_fits(tmp_path):
    with pytest.warns(cn.CellnormWarning, match="into dates"):
        assert {"MARCH1", "SEPT2"} <= set(
            cn.read_bulk(FILES / "bulk/dates_second_sheet.xlsx").var_names
        )
    path = written(tmp_path, "t.csv", "gene,a\nActb,1\nCd4,1\nCd8a,1\n1-Mar,1\n1-Mar,2\n7-Sep,3\n")
    assert cn.read_bulk(path).var_names.tolist()[3:] == ["1-Mar", "1-Mar", "Sept7"]


@pytest.mark.parametrize(
    "text",
    [
        "id,type,size\nx,T,1.5\ny,NA,2\n",
        "\ufeffLabels\r\n\r\nid;type;size\r\nx;T;1,5\r\n;;\r\ny;;2\r\n",
        '"type" "size"\n"x" "T" 1.5\n"y" NA 2\n',
        ",id,type,size\n0,x,T,1.5\n1,y,,2\n",
    ],
)
def test_read_table(tmp_path, text):
    table = cn.io.read_table(written(tmp_path, "table.csv", text))
    assert table["size"].to_dict() == {"x": 1.5, "y": 2}
    assert table["type"].isna().to_dict() == {"x": False, "y": True}
