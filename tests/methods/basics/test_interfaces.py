"""The commands and the plots."""

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cellnorm as cn
from tests.methods.basics.support import QUICK, SPIKES, fitted, simulated

FLAGS = ["--spike-ins", "spike_in_molecules", "--batch-key", "batch", "--groupby", "kind"]
FLAGS += ["--n-draws", 150, "--n-warmup", 50]
OPTIONS = {**SPIKES, "groupby": "kind", "n_draws": 150, "n_warmup": 50}


@pytest.fixture
def source(tmp_path):
    adata = simulated(60, 40, 0)
    adata.obs["kind"] = np.repeat(["=cmd", "NK/T"], 30)
    cn.write(adata, tmp_path / "in.h5ad")
    return tmp_path / "in.h5ad"


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.filterwarnings("always:The technical share")
@pytest.mark.parametrize("name", ["variable-genes", "test", "variance"])
def test_a_table_from_counts_or_a_saved_model_equals_the_functions(command, source, name):
    model, first, second = (source.with_name(n) for n in ("model.h5", "1.csv", "2.csv"))
    assert command("basics", "fit", source, "-o", model, *FLAGS)[0] == 0
    assert command("basics", name, source, "-o", first, *FLAGS)[0] == 0
    status, out, err = command("basics", name, model, "-o", second)
    assert status == 0
    assert first.read_text() == second.read_text()
    assert ("rests on theta" in err) == (name == "variance")
    assert ("=cmd" in out) == (name != "variance")
    function = getattr(cn.tl, f"basics_{name.replace('-', '_')}")
    wanted, table = function(cn.fit(cn.read(source), "basics", **OPTIONS)), pd.read_csv(first)
    assert list(table) == ["gene", *wanted]
    numbers = wanted.select_dtypes("number")
    np.testing.assert_allclose(table[numbers.columns], numbers, rtol=1e-6)
    assert table.iloc[0, 1] == "=cmd"


def test_spike_ins_then_rates(command, source):
    adata = anndata.read_h5ad(source)
    amounts = adata.var.pop("spike_in_molecules").dropna()
    cn.write(adata, source)
    table, spiked, out = (source.with_name(n) for n in ("ercc.csv", "spiked.h5ad", "out.h5ad"))
    (amounts[::-1] / 0.602214076).rename_axis("ID").rename("Mix 1").to_csv(table)
    flags = ["--table", table, "--dilution", "1e-6", "--volume", 1]
    assert command("basics", "spike-ins", source, "-o", spiked, *flags)[0] == 0
    np.testing.assert_allclose(cn.read(spiked).var["spike_in_molecules"][amounts.index], amounts)
    assert command("basics", "rates", spiked, "-o", out, *FLAGS)[0] == 0
    adata = cn.read(spiked)
    wanted = cn.tl.basics_rates(adata, cn.fit(adata, "basics", **OPTIONS))
    np.testing.assert_array_equal(anndata.read_h5ad(out).layers["basics_rates"], wanted)


def test_the_commands_refuse_before_any_work(command, source):
    table, model = source.with_name("out.csv"), source.with_name("model.h5")
    cn.fit(cn.read(source), "basics", **SPIKES, **QUICK).save(model)
    cases = {
        "--groupby": ("test", source, "-o", table),
        "--fold-change must be 1 or more": ("test", source, "-o", table, "--fold-change", 0.58),
        "must end in .csv": ("variable-genes", source, "-o", source.with_name("out.xlsx")),
        "would replace the input": ("fit", source, "-o", source, "--force"),
        "already fitted, so '--n-draws'": ("variable-genes", model, "-o", table, "--n-draws", 99),
    }
    for message, arguments in cases.items():
        status, out, err = command("basics", *arguments)
        assert (status, out) == (1, "")
        assert message in err
    assert not table.exists()


@pytest.mark.parametrize("inference", ["mcmc", "approximate"])
def test_the_trend_runs_through_the_genes(ax, inference):
    model = fitted("ab_spikes_reg", inference)
    assert cn.pl.basics_trend(model, group="b", ax=ax) is ax
    mu, delta = np.log(np.asarray(ax.collections[0].get_offsets())).T
    trend = np.interp(mu, *np.log(ax.lines[0].get_data()))
    np.testing.assert_allclose(delta - trend, model.genes["group2_epsilon"][:200], atol=0.08)
    with pytest.raises(cn.InputError, match="one of 'a', 'b'"):
        cn.pl.basics_trend(model, ax=ax)


def test_the_plot_of_variable_genes_shows_the_calls(ax):
    table = cn.tl.basics_variable_genes(fitted("a_spikes_reg"))
    table.index = r"$\bad{" + table.index + "$"
    cn.pl.basics_variable_genes(table, ax=ax).figure.draw_without_rendering()
    called = table[table["highly_variable"]]
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), called[["mu", "epsilon"]])
    assert called["epsilon"].idxmax()[6:-1] in ax.texts[0].get_text()


@pytest.mark.parametrize("test", ["mean", "dispersion", "residual"])
def test_the_volcano_shows_every_gene_once(ax, test):
    table = cn.tl.basics_test(fitted("ab_spikes_reg"))
    cn.pl.basics_volcano(table, test, groups=["b", "a"], ax=ax)
    sizes = [len(points.get_offsets()) for points in ax.collections]
    assert sum(sizes) == 200
    assert sizes[2:] == [(table[f"{test}_result"] == label).sum() for label in ("a+", "b+")]


def test_traces(ax):
    model = fitted("a_spikes_reg")
    cn.pl.basics_traces(model, "delta", ["gene0007"], ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.draws().delta[:, 7])
    worst = cn.pl.basics_traces(model, ax=ax).get_legend().get_texts()[0].get_text()
    assert worst.startswith(model.genes["mu_ess"].idxmin())
    with pytest.raises(cn.InputError, match="no chain"):
        cn.pl.basics_traces(fitted("a_spikes_reg", "approximate"), ax=ax)
