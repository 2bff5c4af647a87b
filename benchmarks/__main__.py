"""Run the suites, and print their tables or write them into the manual."""

import argparse
import pkgutil
import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from benchmarks import suites

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def main():
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(names)}; by default all")
    parser.add_argument("--write", action="store_true", help=f"replace the tables in {PAGE.name}")
    arguments = parser.parse_args()
    for name in arguments.suites or names:
        # Each in a new process, so that none inherits another's memory.
        with ProcessPoolExecutor(1, mp_context=get_context("fork")) as pool:
            table = pool.submit(run, name).result()
        if arguments.write:
            start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
            before, _, after = re.split(f"{start}|{end}", PAGE.read_text())
            PAGE.write_text(f"{before}{start}\n{table}\n{end}{after}")


def run(name):
    return render(import_module(f"benchmarks.suites.{name}").rows())


def render(rows):
    """Print dicts as Markdown while they come. A change of keys starts a new table."""
    lines, columns = [], None
    for row in rows:
        new = []
        if list(row) != columns:
            columns = list(row)
            new += ["", _line(columns), _line(["---"] * len(columns))]
        new.append(_line(row.values()))
        print("\n".join(new), flush=True)
        lines += new
    return "\n".join([*lines, ""])


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    main()
