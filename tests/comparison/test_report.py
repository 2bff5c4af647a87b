import base64
import html
import inspect
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import cellnorm as cn
from cellnorm.methods.table import options_class
from cellnorm.pl import comparison as figures
from tests.comparison.browser import visit

ODD = ["<b>T</b>", "$x_$", "_NK/T & 細胞\x01"]
STATE = """({
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    images: document.images.length,
    overflow: document.documentElement.scrollWidth - innerWidth,
    lead: document.querySelector("h2").innerText,
})"""


@pytest.fixture(scope="module")
def page(compared, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    compared.to_html(path)
    return path


def drawn_text(text):
    sources = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', text)
    trees = [ElementTree.fromstring(base64.b64decode(source)) for source in sources]
    return {node.text for tree in trees for node in tree.iter("{http://www.w3.org/2000/svg}text")}


def test_the_page_loads_in_chromium_with_no_error_and_no_request(page, compared):
    seen = visit(page, STATE, widths=(1200, 360))
    assert seen.console == []
    assert {url for url in seen.requests if not url.startswith("data:")} == {page.as_uri()}
    for state in seen.values:
        assert state["images"] > 60
        assert state["broken"] == 0
        assert state["overflow"] <= 0
        assert state["lead"] == f"Use {compared.title(compared.best)}"


def test_the_browser_would_notice_an_error_and_a_request(tmp_path):
    page = tmp_path / "faulty.html"
    page.write_text('<h2>x</h2><img src="absent.png"><script>console.error("fault")</script>')
    seen = visit(page, STATE)
    assert (tmp_path / "absent.png").as_uri() in seen.requests
    assert "fault" in str(seen.console)
    assert seen.values[0]["broken"] == 1


def test_the_page_leads_with_advice_and_ends_with_the_record(page, compared):
    text = html.unescape(page.read_text(encoding="utf-8"))
    order = [
        compared.certainty,
        compared.table["code"].iloc[0],
        *compared.by_purpose.index,
        "The ranking",
        f"cellnorm\N{NO-BREAK SPACE}{cn.__version__}",
        options_class("scran").citation,
    ]
    places = [text.index(part, text.index("<body>")) for part in order]
    assert places == sorted(places)
    assert text.count("<figure") == text.count("<figcaption>") > 25
    assert "Not checked" not in text
    assert not re.search(r"\bnan\b", re.sub(r'src="[^"]*"', "", text))


def test_users_text_stays_text(small, tmp_path):
    small.obs["<i>"] = small.obs["cell_type"].cat.rename_categories(ODD)
    small.obs["sample"] = small.obs["sample"].cat.rename_categories(ODD)
    small.var_names = [f"<u>${name}_$" for name in small.var_names]
    small.obs_names = [f"<s>{name}" for name in small.obs_names]
    methods = ["clts", "scran", {"<em>$m_$": "shifted_log"}]
    found = cn.tl.compare(small, methods, label_key="<i>", sample_key="sample", n_splits=2)
    found.to_html(tmp_path / "r.html", title="<script>.h5ad", genes=["<u>$gene1_$"])
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert not re.search("<(b|i|u|s|em|script)>", text)
    assert "&lt;script&gt;.h5ad" in text
    assert {*ODD[:2], "<em>$m_$", "Mean of <u>$gene1_$"} <= drawn_text(text)


def test_a_page_without_labels_says_what_was_not_checked(small, tmp_path):
    cn.tl.compare(small, "pearson_residuals", n_splits=2).to_html(tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Only one method was compared" in text
    assert "Not checked. It needs scran" in text


def test_an_unknown_gene_leaves_the_earlier_page(compared, tmp_path):
    (tmp_path / "r.html").write_text("earlier")
    with pytest.raises(cn.InputError, match="no gene 'CD3'"):
        compared.to_html(tmp_path / "r.html", genes="CD3")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", figures.__all__)
def test_each_figure_draws_on_the_given_axes(compared, name):
    plot, ax = getattr(cn.pl, name), Figure().add_subplot()
    values = {"method": "scran", "gene": compared.cells.var.index[0]}
    wanted = values.keys() & inspect.signature(plot).parameters.keys()
    assert plot(compared, **{key: values[key] for key in wanted}, ax=ax) is ax
    assert ax.has_data()


def test_a_method_keeps_its_colour_in_every_figure_and_comparison(compared, small):
    bars = cn.pl.method_scores(compared, ax=Figure().add_subplot()).patches
    lines = cn.pl.mean_variance(compared, ax=Figure().add_subplot()).lines[: len(bars)]
    colours = [to_hex(bar.get_facecolor()) for bar in bars]
    assert colours == [to_hex(line.get_color()) for line in lines]
    assert len(set(colours)) == len(colours)
    np.testing.assert_allclose([bar.get_width() for bar in bars], compared.table["score"].dropna())
    alone = cn.pl.method_scores(
        cn.tl.compare(small, "scran", n_splits=2), ax=Figure().add_subplot()
    )
    assert to_hex(alone.patches[0].get_facecolor()) == colours[list(compared.models).index("scran")]


def test_the_command_writes_the_page_and_prints_the_advice(command, small, tmp_path):
    source, page = tmp_path / "<cells>.h5ad", tmp_path / "report.html"
    small.write_h5ad(source)
    flags = ["--methods", "shifted-log,psinorm", "shifted_log:target-sum=1e4", "--n-splits", 2]
    status, out, _ = command("compare", source, "-o", page, "--label-key", "cell_type", *flags)
    assert status == 0
    assert "shifted_log:target_sum=10000.0" in out
    assert "cn.pp." in out
    assert "suits &lt;cells&gt;.h5ad?" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "taken.html"], "--force"),
        (["-o", "cells.h5ad", "--force"], "replace the input"),
        (["-o", "out.pdf"], "ends in .html"),
        (["-o", "r.html", "--methods", "scarn"], "no method 'scarn'"),
        (["-o", "r.html", "--methods", "scran:3"], "Write options as in"),
        (["-o", "r.html", "--genes", "Gene1"], "'gene1'"),
        (["-o", "r.html", "--label-key", "type"], "obs lacks"),
    ],
)
def test_the_command_names_a_slip(command, small, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    small.write_h5ad("cells.h5ad")
    (tmp_path / "taken.html").touch()
    status, _, error = command("compare", "cells.h5ad", *flags)
    assert status == 1
    assert message in error
    assert not (tmp_path / "r.html").exists()


def test_repeated_names_one_label_and_equal_depths_still_give_a_page(small, tmp_path):
    counts = small.X.toarray().astype(float)
    small.X = np.random.default_rng(0).multinomial(300, counts / counts.sum(axis=1, keepdims=True))
    small.obs_names, small.var_names = ["cell"] * 160, ["a", "b"] * 200
    small.obs["one"] = 7
    found = cn.tl.compare(small, label_key="one", sample_key="one", n_splits=2)
    assert not (found.table["status"] == "failed").any()
    assert found.table["depth_in_embedding"].isna().all()
    found.to_html(tmp_path / "r.html")
    text = re.sub(r'src="[^"]*"', "", (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert not re.search(r"\bnan\b", text)
