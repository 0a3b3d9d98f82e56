"""From a raw table to a model, and back to predictions."""
