"""`cellnorm export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cellnorm.cli.inputs import Reading, Switch
from cellnorm.cli.resources import Resources


def export(
    sources: Annotated[list[Path], Parameter(name="INPUT")],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    keys: Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())] = None,
    force: Switch = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
) -> None:
    """Write counts and results as Matrix Market folders and CSV files, for R.

    Parameters
    ----------
    sources
        A file that `cellnorm normalize` wrote, or any counts.
    output
        The folder to write.
    keys
        The results to write. By default, all.
    force
        Replace an earlier export.
    """
    from cellnorm.io import exporting

    exporting.check_folder(output, force=force, inputs=[*sources, *reading.files])
    resources.apply()
    contents = exporting.export(reading.read(sources), output, keys=keys)
    print(f"Wrote {output}:")
    for name, content in contents.items():
        print(f"  {name}: {content}")
