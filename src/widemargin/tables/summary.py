"""What a table model remembers of its fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isinf

import numpy as np

from widemargin.runtime.arrays import Indices
from widemargin.tables.evaluation import Evaluation
from widemargin.tables.inference import Omission
from widemargin.tuning.result import Search

OMISSIONS_SHOWN = 10
LOPSIDED = 0.85  # the commonest class's share
NEGLECTED = 0.2  # the share of a class that is found


@dataclass(frozen=True, eq=False)
class Summary:
    """The facts of a fit. C, gamma and epsilon apply to the standardised data."""

    n_rows: int
    C: float  # infinite for a hard margin
    epsilon: float | None
    evaluation: Evaluation | None
    search: Search | None
    omissions: tuple[Omission, ...]
    remarks: tuple[str, ...]  # the choices made for the user
    nu: float | None = None

    def lines(self) -> Iterator[str]:
        yield from self.remarks
        for omission in self.omissions[:OMISSIONS_SHOWN]:
            yield f"Left out column {omission.column!r}: {omission.reason}."
        if len(self.omissions) > OMISSIONS_SHOWN:
            yield f"Left out {len(self.omissions) - OMISSIONS_SHOWN} more columns."
        if self.search:
            yield f"Tuned over {len(self.search.tried)} settings."
            yield from self.search.cautions
        if (evaluation := self.evaluation) is None:
            yield (
                "Not scored"
                + ": time or precision ran out for the hard margin" * isinf(self.C)
                + "."
            )
            return
        yield str(evaluation)
        yield from evaluation.cautions
        if evaluation.confusion is not None and evaluation.metric == "accuracy":
            yield from _on_rare_classes(evaluation.confusion)


def _on_rare_classes(confusion: Indices) -> Iterator[str]:
    """Where one class is far the commonest, accuracy says little."""
    sizes = confusion.sum(axis=1)
    if sizes.max() > LOPSIDED * sizes.sum() and np.count_nonzero(sizes) > 1:
        recalls = confusion.diagonal()[sizes > 0] / sizes[sizes > 0]
        advice = " --metric balanced_accuracy favours the rare classes."
        yield (
            f"Balanced accuracy, which counts every class alike, is {recalls.mean():.2%}."
            + advice * bool(recalls.min() < NEGLECTED)
        )
