import re

import cellnorm as cn


def test_demo_recovers_the_truth_and_ends_with_the_report(command, tmp_path):
    status, out, _ = command("demo", "-o", tmp_path / "new")
    assert status == 0
    error = dict(re.findall(r"^(scran|Shifted log) +([\d.]+) +[\d.]+", out, re.MULTILINE))
    assert float(error["scran"]) < 0.6 * float(error["Shifted log"])
    assert float(re.search(r"all mixtures is (\d\.\d+)", out)[1]) < 0.05
    assert out.splitlines()[-1].endswith("demo_report.html")
    assert "simulated cells" in (tmp_path / "new" / "demo_report.html").read_text()
    assert cn.read(tmp_path / "new" / "demo_cells.h5ad").n_obs == 1500
