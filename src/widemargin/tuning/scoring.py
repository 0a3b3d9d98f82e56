"""The score that a search goes by, unless it is given another."""

from widemargin.training.metrics import accuracy, r_squared
from widemargin.tuning.trials import Outcome


def plain_scorer(outcome: Outcome, *, is_balanced: bool = False) -> float:
    """R², or accuracy; if `is_balanced`, with the rows weighted as they are in training."""
    examples, test = outcome.examples, outcome.fold.test
    weights = (examples.costs(examples.weights) if is_balanced else examples.weights)[test]
    measure = r_squared if examples.classes is None else accuracy
    return measure(examples.targets[test], outcome.predictions, weights if weights.any() else None)
