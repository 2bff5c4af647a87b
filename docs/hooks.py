"""Fill the reference pages from the code, so that they can't fall behind it."""

from typing import Any

import cellnorm as cn
from cellnorm.cli import app


def on_page_markdown(markdown: str, **_: Any) -> str:
    for name in ("pp", "tl", "pl", "io", "datasets"):
        if (marker := f"<!-- cellnorm.{name} -->") in markdown:
            members = sorted(getattr(cn, name).__all__)
            entries = "\n\n".join(f"::: cellnorm.{name}.{member}" for member in members)
            markdown = markdown.replace(marker, entries)
    if "<!-- commands -->" in markdown:
        markdown = markdown.replace("<!-- commands -->", app.generate_docs(heading_level=2))
    return markdown
