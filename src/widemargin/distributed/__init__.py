"""Rows that live in a Dask collection, and are reached only by passes over its chunks."""
