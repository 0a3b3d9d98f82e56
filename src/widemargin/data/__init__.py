"""Samples and labels, checked once and presented in one form."""
