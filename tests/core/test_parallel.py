import io
import threading

import pytest

import cellnorm as cn
from cellnorm.core import progress
from cellnorm.core.parallel import thread_map


def test_results_keep_their_order_and_nested_maps_share_the_threads():
    cn.settings.threads = 3
    workers = set()

    def inner(number):
        workers.add(threading.get_ident())
        return number

    assert list(thread_map(lambda n: sum(thread_map(inner, range(n))), range(30))) == [
        n * (n - 1) // 2 for n in range(30)
    ]
    assert len(workers) <= 3


def test_a_bad_thread_count_is_named(droplet):
    cn.settings.threads = 0
    with pytest.raises(cn.InputError, match="threads"):
        cn.pp.shifted_log(droplet)


@pytest.mark.parametrize(("patience", "shown"), [(0, True), (100, False)])
def test_only_long_work_shows_a_bar(monkeypatch, patience, shown):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    monkeypatch.setattr("sys.stderr", screen := io.StringIO())
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.track(range(5), 5, "Pooling")) == list(range(5))
    assert ("Pooling" in screen.getvalue()) == shown
