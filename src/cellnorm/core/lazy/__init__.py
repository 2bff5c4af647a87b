"""Matrices that stay in files or in Dask, visited on threads or on a cluster."""
