"""Compilation, threads, time limits and the exceptions that every layer shares."""
