"""`cellnorm normalize METHOD`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from cellnorm.cli.flags import with_method_flags
from cellnorm.cli.inputs import Reading, Switch, size_of
from cellnorm.cli.resources import Resources
from cellnorm.core.errors import InputError, plural
from cellnorm.methods.table import method_names, options_class

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.core.options import Options

app = App(
    name="normalize",
    help='Normalize a file of counts. The result is X, and the counts are layers["counts"].',
)

_TOP_GENES = 2000


def normalize(
    declaration: type[Options],
    sources: Annotated[list[Path], Parameter(name="INPUT")],
    /,
    *,
    destination: Annotated[Path, Parameter(name=["--output", "-o"])],
    force: Switch = False,
    n_top_genes: int | None = None,
    n_comps: int | None = None,
    keep_features: bool = False,
    reading: Reading = Reading(),
    resources: Resources = Resources(),
    **keywords: Any,
) -> None:
    """Read, normalize and write.

    Parameters
    ----------
    sources
        The file or folder of counts. Several are stacked, and named in obs["sample"].
    destination
        The file to write: .h5ad or .zarr.
    force
        Replace an existing output.
    n_top_genes
        Also choose this many variable genes. 0 chooses none, and then computes no components.
    n_comps
        Also compute this many principal components, or as many as the data has. 0 computes none.
    keep_features
        Also store in obsm the values of the variable genes, as they go into PCA.
    """
    from cellnorm import pp
    from cellnorm.io.writing import check_destination, check_room, write
    from cellnorm.pp.normalize import normalize
    from cellnorm.pp.reduce import keep_variable_genes

    options = declaration.parse({**keywords, "assume_counts": reading.assume_counts})
    if min(n_top_genes or 0, n_comps or 0) < 0:
        raise InputError("--n-top-genes and --n-comps can't be negative. 0 leaves the step out.")
    check_destination(destination, force=force, inputs=[*sources, *reading.files])
    resources.apply()
    adata = reading.read(sources)
    key = options.key_added or options.name
    if n_top_genes is None and (n_comps or keep_features):
        n_top_genes = _TOP_GENES
    n_features = min(n_top_genes or 0, adata.n_vars) if keep_features else 0
    check_room(adata, destination, _dense_genes(adata, options) or n_features)
    model = normalize(adata, options)
    extras = []
    if n_top_genes:
        pp.highly_variable_genes(adata, model, n_top_genes=n_top_genes)
        n_chosen = int(adata.var["highly_variable"].sum())
        extras.append(plural(n_chosen, "variable gene"))
        if keep_features and key in adata.layers:
            keep_variable_genes(adata, key)
            values = "residuals" if model.ranks_by == "variance" else "values"
            extras.append(f'their {values} in obsm["{key}"]')
        if n_comps:
            most = max(min(n_chosen, int(model.nonempty.sum()) - 1), 1)
            pp.pca(adata, model, n_comps=min(n_comps, most))
            extras.append(f'{plural(adata.obsm["X_pca"].shape[1], "component")} in obsm["X_pca"]')
    if key in adata.layers:
        pp.use(adata, key, keep_layer=False)
        kind = f" ({model.params['output']})" if "output" in model.params else ""
        places = [f"{options.title}{kind} in X", 'counts in layers["counts"]']
    else:
        places = [f'{options.title} in obsm["{key}"]', "counts in X"]
    write(adata, destination)
    print(f"Wrote {size_of(adata)} to {destination}: {', '.join(places + extras)}")


def _dense_genes(adata: AnnData, options: Options) -> int:
    from cellnorm.core.dataset import Dataset

    if not options.dense_output():
        return 0
    return len(Dataset.of(adata).genes(options.output_genes(), "mask_var"))


for _method in method_names():
    _name = _method.replace("_", "-")
    _command = with_method_flags(normalize, options_class(_method))
    app.command(_command, name=_name, alias=_method if _method != _name else None)
