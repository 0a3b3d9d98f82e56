"""From data to a model: checking the input, calling solvers, and handling many classes."""
