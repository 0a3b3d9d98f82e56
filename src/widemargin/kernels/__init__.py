"""Kernel values, computed in tiles by matrix products and never stored whole."""
