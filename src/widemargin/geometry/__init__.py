"""Planes, distances, and what the units of the columns do to them."""
