"""The optimisers. They return a status, and never print or warn."""
