"""The figures of a comparison."""

from cellnorm.comparison.plots.cells import (
    cell_totals,
    depth_by_group,
    gene_under_method,
    method_embedding,
)
from cellnorm.comparison.plots.checks import (
    dominant_gene_effect,
    dominant_genes,
    free_slopes,
    method_count_depth,
    pool_stability,
    residuals_by_depth,
    scaling_dependent_markers,
    size_factors,
)
from cellnorm.comparison.plots.methods import (
    consistency,
    depth_in_embedding,
    false_differences,
    gene_depth_correlation,
    label_purity,
    mean_variance,
    method_agreement,
    method_scores,
    sample_mixing,
    score_gaps,
    variance_by_depth,
)

__all__ = [
    "cell_totals",
    "consistency",
    "depth_by_group",
    "depth_in_embedding",
    "dominant_gene_effect",
    "dominant_genes",
    "false_differences",
    "free_slopes",
    "gene_depth_correlation",
    "gene_under_method",
    "label_purity",
    "mean_variance",
    "method_agreement",
    "method_count_depth",
    "method_embedding",
    "method_scores",
    "pool_stability",
    "residuals_by_depth",
    "sample_mixing",
    "scaling_dependent_markers",
    "score_gaps",
    "size_factors",
    "variance_by_depth",
]
