"""Pieces of messages."""

from collections.abc import Sequence


def listed(items: Sequence[object], limit: int) -> str:
    """The first few, quoted, with a mark if there are more."""
    return ", ".join(map(repr, items[:limit])) + ", …" * (len(items) > limit)
