"""Fitted models and results: what was found, in the units of the data."""
