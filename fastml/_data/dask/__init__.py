"""Blocks over Dask collections. Importing a module of this package imports Dask."""
