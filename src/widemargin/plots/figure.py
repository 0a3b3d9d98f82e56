"""What all figures share."""

import io
import os
import warnings
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib import rc_context
from matplotlib.figure import Figure

from widemargin.files.atomic import replacing

BLUE, ORANGE, INK, GREY = "#0072b2", "#d55e00", "#222222", "#999999"  # safe for colour blindness


def new_figure(width: float, height: float = 5.0) -> Figure:
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def literal(text: object) -> str:
    """Users' text, shielded from being typeset as mathematics."""
    return "".join(c if c.isprintable() else " " for c in str(text)[:80]).replace("$", r"\$")


def as_svg(figure: Figure) -> bytes:
    """Its text stays text, so that a browser sets any script in a font that has it."""
    stream = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}):
        _render(figure, stream, format="svg", metadata={"Date": None, "Creator": None})
    return stream.getvalue()


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, in the format that the path's ending names, or else PNG."""
    with replacing(path) as stream:
        _render(figure, stream, format=Path(path).suffix[1:].lower() or "png")


def _render(figure: Figure, stream: BinaryIO, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(stream, **options)
