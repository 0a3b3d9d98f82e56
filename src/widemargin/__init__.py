"""Maximum-margin learning: exact, proved and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin.estimators.hard_margin import HardMarginSVC as HardMarginSVC
    from widemargin.geometry.diagnosis import ScaleDiagnosis as ScaleDiagnosis
    from widemargin.geometry.diagnosis import diagnose_scale as diagnose_scale
    from widemargin.geometry.hyperplane import Hyperplane as Hyperplane
    from widemargin.geometry.scaling import Scaling as Scaling
    from widemargin.geometry.scaling import standardize as standardize
    from widemargin.models.margin_result import MarginResult as MarginResult
    from widemargin.models.margin_result import Proof as Proof
    from widemargin.models.margin_result import Witness as Witness
    from widemargin.training.max_margin import max_margin as max_margin
