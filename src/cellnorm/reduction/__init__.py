"""Variable genes, principal components and coarse clusters, from any transform."""
