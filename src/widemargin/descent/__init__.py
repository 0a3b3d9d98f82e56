"""Gradient descent that explains itself: objectives, step rules, the driver and verdicts."""
