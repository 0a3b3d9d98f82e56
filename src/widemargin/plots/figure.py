"""What all figures share."""

import os
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from widemargin.files.atomic import replacing

BLUE, ORANGE, INK, GREY = "#0072b2", "#d55e00", "#222222", "#999999"  # safe for colour blindness


def new_figure(width: float, height: float = 5.0) -> Figure:
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def literal(text: object) -> str:
    """Users' text, shielded from being typeset as mathematics."""
    return str(text).replace("$", r"\$")


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, in the format that the path's ending names, or else PNG."""
    with replacing(path) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(stream, format=Path(path).suffix[1:].lower() or "png")
