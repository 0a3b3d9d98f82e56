"""The exceptions and warnings of this package, and the pieces of their messages."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("widemargin."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)


class NotSeparableError(ValueError):
    """No plane separates two of the classes.

    Attributes
    ----------
    witness : Witness
        Rows of the training data, with weights, whose class averages coincide.
    classes : tuple
        The two labels.
    """

    def __init__(self, witness: Any, classes: tuple[Any, Any]) -> None:
        super().__init__(witness, classes)  # as args, they survive the trip from a worker process
        self.witness, self.classes = witness, classes

    def __str__(self) -> str:
        rows = self.witness.rows.tolist()
        shown = listed(rows, 8) + f" ({len(rows)} rows)" * (len(rows) > 8)
        return (
            f"Classes {self.classes[0]!r} and {self.classes[1]!r} are not separable: their convex "
            f"hulls meet, as rows {shown} show (see this error's `witness`). Use a soft margin, "
            "such as SVC(C=1), which lets some rows cross."
        )


class UndecidedError(ValueError):
    """A hard-margin fit found neither a separating plane nor a proof that there is none."""


class ScaleWarning(UserWarning):
    """The units of a column or of the target make the fit all but ignore part of the data."""


def listed(items: Sequence[object], limit: int) -> str:
    """The first few, quoted, with a mark if there are more."""
    return ", ".join(map(repr, items[:limit])) + ", …" * (len(items) > limit)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A library that a plain install leaves out."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}. "
            f"Install it with: pip install 'widemargin[{extra}]'"
        ) from error
