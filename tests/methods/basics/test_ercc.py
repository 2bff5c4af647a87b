"""From a table of concentrations to molecules."""

import numpy as np
import pandas as pd
import pytest

import cellnorm as cn

# The manufacturer's layout, with made-up concentrations.
TABLE = """\
Re-sort ID\tERCC ID\tsubgroup\tconcentration in Mix 1 (attomoles/ul)\t\
concentration in Mix 2 (attomoles/ul)\texpected fold-change ratio\tlog2(Mix 1/Mix 2)
1\tERCC-00130\tA\t20000\t5000\t4\t2
2\tERCC-00004\tB\t625.5\t625.5\t1\t0
3\tERCC-00136\tD\t0.125\t0.25\t0.5\t-1
"""
NAMES = ["ERCC-00130", "ERCC-00004", "ERCC-00136"]
AMOUNT = {"dilution": 1e-6, "volume": 2}
PER_UNIT = 2 * 0.602214076


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\t", ";").replace(".", ",").replace("\n", "\r\n"),
        lambda text: f"\ufeffERCC controls\n\n{text}\n\n".replace("ERCC-", " ercc-"),
    ],
)
@pytest.mark.parametrize(("mix", "wanted"), [(1, [20000, 625.5, 0.125]), (2, [5000, 625.5, 0.25])])
def test_molecules_from_a_file(tmp_path, change, mix, wanted):
    (path := tmp_path / "ercc.txt").write_bytes(change(TABLE).encode())
    molecules = cn.tl.ercc_molecules(path, mix=mix, **AMOUNT)
    assert list(molecules.index) == NAMES
    np.testing.assert_allclose(molecules, np.multiply(wanted, PER_UNIT))


def test_molecules_from_memory():
    table = pd.DataFrame({"id": NAMES, "Concentration": [1.0, 2, 3], "length": [4, 5, 6]})
    assert list(cn.tl.ercc_molecules(table, **AMOUNT) / PER_UNIT) == pytest.approx([1, 2, 3])
    chosen = cn.tl.ercc_molecules(table, column="length", **AMOUNT)
    assert list(chosen / PER_UNIT) == pytest.approx([4, 5, 6])
    other = cn.tl.ercc_molecules(pd.Series({"SIRV1": 5.0}), **AMOUNT)
    assert other["SIRV1"] == pytest.approx(5 * PER_UNIT)


@pytest.mark.parametrize(
    ("columns", "keywords", "message"),
    [
        ({"Mix 1": [1, 2, 3]}, {"dilution": 50000}, "For a dilution of 1:50,000, pass 2e-5"),
        ({"Mix 1": [1, 2, 3]}, {"volume": 0}, "microlitres"),
        ({"Mix 1": [1, 2, 3]}, {"mix": 2}, "concentrations of Mix 2, and has 0"),
        ({"Mix 1": [1, "n/a", 3]}, {}, "not a positive number for 'ERCC-00004'"),
        ({"Mix 1": [1, 2, 3], "id": NAMES[:1] * 3}, {}, "'ERCC-00130' more than once"),
        ({"Mix 1": [1, 2, 3], "id": list("abc")}, {}, "No column"),
        ({"conc a": [1, 2, 3], "conc b": [1, 2, 3]}, {}, "--column"),
    ],
)
def test_refusals(columns, keywords, message):
    with pytest.raises(cn.InputError, match=message):
        cn.tl.ercc_molecules(pd.DataFrame({"id": NAMES, **columns}), **{**AMOUNT, **keywords})
