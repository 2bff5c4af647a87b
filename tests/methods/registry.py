"""The input and options with which the shared suites run each method."""

import cellnorm as cn
from tests.support import dataset

REQUIRED = {
    "basics": {"batch_key": "sample", "inference": "approximate"},
    "clts": {"sample_key": "sample", "cell_type_key": "cell_type"},
}


def counts_for(method):
    """Return counts that the method accepts."""
    return dataset("sim_plate" if method == "scnorm" else "sim_droplet")


def run(method, adata, **keywords):
    """Normalize `adata` and return the layer."""
    getattr(cn.pp, method)(adata, **REQUIRED.get(method, {}), **keywords)
    return adata.layers[keywords.get("key_added", method)]


def fit(method, adata, **keywords):
    return cn.fit(adata, method, **REQUIRED.get(method, {}), **keywords)
