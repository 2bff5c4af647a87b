"""`cellnorm normalize METHOD`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from cellnorm.cli.flags import with_method_flags
from cellnorm.cli.inputs import Reading, Switch, size_of
from cellnorm.cli.resources import Resources
from cellnorm.core.errors import plural
from cellnorm.methods.table import method_names, options_class

if TYPE_CHECKING:
    from cellnorm.core.options import Options

app = App(
    name="normalize",
    help='Normalize a file of counts. The result is X, and the counts are layers["counts"].',
)


def normalize(
    declaration: type[Options],
    source: Annotated[Path, Parameter(name="INPUT")],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    force: Switch = False,
    n_top_genes: int | None = None,
    n_comps: int | None = None,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **keywords: Any,
) -> None:
    """Read, normalize and write.

    Parameters
    ----------
    source
        The file or folder of counts.
    output
        The file to write: .h5ad or .zarr.
    force
        Replace an existing output.
    n_top_genes
        Also choose this many variable genes.
    n_comps
        Also compute this many principal components.
    """
    from cellnorm import pp
    from cellnorm.io.writing import check_destination, write
    from cellnorm.pp.normalize import normalize

    options = declaration.parse({**keywords, "assume_counts": reading.assume_counts})
    check_destination(output, force=force, inputs=[source])
    resources.apply()
    adata = reading.read(source)
    key = options.key_added or options.name
    model = normalize(adata, options)
    extras = []
    if n_top_genes or n_comps:
        pp.highly_variable_genes(adata, model, n_top_genes=n_top_genes or 2000)
        extras.append(plural(int(adata.var["highly_variable"].sum()), "variable gene"))
    if n_comps:
        pp.pca(adata, model, n_comps=n_comps)
        extras.append(f'{plural(n_comps, "component")} in obsm["X_pca"]')
    if key in adata.layers:
        pp.use(adata, key, keep_layer=False)
        places = [f"{options.title} in X", 'counts in layers["counts"]']
    else:
        places = [f'{options.title} in obsm["{key}"]', "counts in X"]
    write(adata, output)
    print(f"Wrote {size_of(adata)} to {output}: {', '.join(places + extras)}")


for _method in method_names():
    app.command(
        with_method_flags(normalize, options_class(_method)), name=_method.replace("_", "-")
    )
