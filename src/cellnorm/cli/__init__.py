"""The `cellnorm` command. Each subcommand is imported only when it is called."""

from __future__ import annotations

import signal
import sys
import warnings
from typing import TYPE_CHECKING

from cyclopts import App, CycloptsError

from cellnorm._version import __version__
from cellnorm.core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

app = App(
    name="cellnorm",
    help="Normalize single-cell RNA-seq counts, compare the methods, and deconvolve bulk RNA-seq.",
    version=__version__,
    result_action="return_value",
)
app.command("cellnorm.cli.demo:demo", name="demo", help="Try every method on simulated cells.")
app.command("cellnorm.cli.normalize:app", name="normalize", help="Normalize a file of counts.")
app.command(
    "cellnorm.cli.compare:compare", name="compare", help="Find the method that suits a file."
)
app.command(
    "cellnorm.cli.deconvolve:deconvolve", name="deconvolve", help="Estimate cell fractions in bulk."
)
app.command("cellnorm.cli.basics:app", name="basics", help="Test for variable and changed genes.")
app.command("cellnorm.cli.export:export", name="export", help="Write a result as files for R.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. A fault in the input ends it with a message and status 1."""
    if arguments is None:  # Unwind on termination too, so that no partial file is left.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
        try:
            app(arguments, exit_on_error=False)
        except CycloptsError:  # It has printed its own message.
            sys.exit(1)
        except (InputError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(1)
        except MemoryError:
            print("Error: out of memory. Use fewer cells or genes.", file=sys.stderr)
            sys.exit(1)
