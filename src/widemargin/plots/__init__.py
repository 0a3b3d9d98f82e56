"""Figures, drawn without pyplot, so they need no display and share no state."""
