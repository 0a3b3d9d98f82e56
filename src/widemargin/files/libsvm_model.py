"""LIBSVM's model file. With two classes its score favours the first, and ours the second."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.dataset import MAX_CLASSES
from widemargin.data.rows import Rows
from widemargin.files.atomic import replacing
from widemargin.files.libsvm_data import LibsvmData, parse_libsvm
from widemargin.files.model_file import SavedEstimator
from widemargin.kernels.functions import FUNCTIONS, KINDS, Kernel
from widemargin.kernels.row_scaling import RowScaling
from widemargin.models.export import exportable, with_class_order
from widemargin.models.kernel import KernelModel, stored_planes
from widemargin.models.one_vs_one import PairwiseSupport
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.models.validation import check_predictor
from widemargin.runtime.arrays import Array, Floats, Indices

SIGNATURE = b"svm_type "
KERNELS = [function.libsvm_name for function in FUNCTIONS]
ESTIMATORS = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
    "one_class": "OneClassSVM",
}


def write_libsvm_model(path: str | os.PathLike[str], saved: SavedEstimator) -> None:
    with replacing(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in _lines(saved))


def _lines(saved: SavedEstimator) -> Iterator[str]:
    predictor, types = exportable(saved.predictor), {v: k for k, v in ESTIMATORS.items()}
    svm_type = types.get(saved.name, "epsilon_svr" if predictor.classes is None else "c_svc")
    model, classes, calibration = predictor.kernel_model, predictor.classes, predictor.calibration
    if model is None or model.vectors is None:
        raise ValueError(
            "LIBSVM's format is for models with support vectors and a built-in kernel. "
            "For a linear model there is LIBLINEAR's."
        )
    shift = 0.0
    if calibration and calibration.decides and calibration.n_classes == 2:
        # LIBSVM predicts by the score's sign, so zero moves to where our prediction changes.
        shift = calibration.threshold
        calibration = replace(calibration, offsets=calibration.offsets + calibration.slopes * shift)
    if predictor.break_ties and not (calibration and calibration.decides) and len(model.norms) > 1:
        raise ValueError(
            "LIBSVM's format cannot break tied votes by their scores. To accept its way, which "
            "favours the earlier class, call set_params(break_ties=False)."
        )
    kernel = model.embedding.kernel if model.embedding else Kernel(KINDS["linear"])
    sign = -1 if classes is not None and len(classes) == 2 else 1
    header: dict[str, Any] = {"svm_type": svm_type, "kernel_type": KERNELS[kernel.kind]}
    header |= kernel.parameters | {"nr_class": 2 if classes is None else len(classes)}
    header |= {"total_sv": len(model.vectors), "rho": sign * (shift - model.intercepts)}
    if classes is not None:
        header["label"] = whole_labels(classes, "LIBSVM")
        if calibration:
            header |= {"probA": -calibration.slopes, "probB": -sign * calibration.offsets}
        header["nr_sv"] = model.support.counts
    for key, values in header.items():
        yield " ".join(map(str, [key, *np.ravel(values).tolist()]))
    yield "SV"
    X = sparse.csr_array(model.vectors.matrix)
    indices = X.indices + (1 if saved.first_index is None else saved.first_index)
    for row, coefficients in enumerate((sign * model.support.coefficients.T).tolist()):
        part = slice(X.indptr[row], X.indptr[row + 1])
        pairs = zip(indices[part].tolist(), X.data[part].tolist(), strict=True)
        yield " ".join(
            [*map(repr, coefficients), *(f"{index}:{value!r}" for index, value in pairs)]
        )


def parse_libsvm_model(data: bytes, n_columns: int = 0, index_base: int = 1) -> SavedEstimator:
    """The model, with at least `n_columns` columns. The file records no C, nu or epsilon.

    The first column is that of `index_base`, or of index 0 if the file uses it.
    """
    with reading_model_text(data, "LIBSVM", "SV") as (header, body):
        predictor, first_index = _parse(header, body.splitlines(), n_columns, index_base)
        check_predictor(predictor)
    parameters: dict[str, Any] = {"kernel": predictor.kernel_name, **predictor.kernel_parameters}
    if predictor.calibration:
        parameters["probability"] = True
    name = ESTIMATORS[header["svm_type"][0]]
    return SavedEstimator(name, parameters, predictor, {}, first_index=first_index)


@contextmanager
def reading_model_text(
    data: bytes, library: str, last_key: str
) -> Iterator[tuple[dict[str, list[str]], str]]:
    """The header's words and what follows it. Errors within the block are put down to the file."""
    try:
        head, found, body = data.decode("ascii").replace("\r\n", "\n").partition(f"\n{last_key}\n")
        if not found or not data.endswith(b"\n"):
            raise ValueError("it is cut short")
        yield {key: values for key, *values in map(str.split, head.splitlines())}, body
    except KeyError as error:
        raise ValueError(f"The {library} model file has no {error.args[0]} line.") from error
    except (ValueError, IndexError, OverflowError) as error:
        cause = str(error).rstrip(".")
        raise ValueError(f"The {library} model file is not valid: {cause}.") from error


def whole_labels(classes: Array, library: str) -> Indices:
    is_number = classes.dtype.kind in "biuf"
    if not is_number or (classes != classes.clip(-(2**31), 2**31 - 1).round()).any():
        raise ValueError(f"{library}'s format takes only 32-bit whole numbers as class labels.")
    return classes.astype(np.intp)


def _parse(
    header: dict[str, list[str]], lines: list[str], n_columns: int, index_base: int
) -> tuple[Predictor, int]:
    def numbers(key: str, count: int, kind: type = float) -> Any:
        values: Any = np.array(header[key], kind)
        if len(values) != count or not np.isfinite(values).all():
            raise ValueError(f"{key} should have {count} finite numbers")
        return values

    svm_type, name = header["svm_type"][0], header["kernel_type"][0]
    size = int(header["nr_class"][0])
    if svm_type not in ESTIMATORS or name not in KERNELS or not 2 <= size <= MAX_CLASSES:
        raise ValueError(f"{svm_type} with a {name} kernel and {size} classes is not supported")
    if len(lines) != (total := int(header["total_sv"][0])):
        raise ValueError(f"it has {len(lines)} support vectors, where its header says {total}")
    kernel = Kernel(KERNELS.index(name))
    kernel = kernel._replace(
        **{key: numbers(key, 1, type(value)).item() for key, value in kernel.parameters.items()}
    )
    coefficients, data = _support_vectors(lines, size - 1, len(header) + 1)
    X = data.X[:, (first_index := min(index_base, data.first_index)) :]
    X.resize(len(lines), max(X.shape[1], n_columns))
    n_pairs, counts = size * (size - 1) // 2, np.array([total])
    sign, labels, calibration = 1, None, None
    if svm_type.endswith("svc"):
        labels, counts = numbers("label", size, int), numbers("nr_sv", size, int)
        if len(set(labels)) < size or counts.min() < 0 or sum(counts.tolist()) != total:
            raise ValueError("label and nr_sv do not match the support vectors")
        sign = -1 if size == 2 else 1
        if "probA" in header:
            slopes, offsets = (-numbers(key, n_pairs) for key in ("probA", "probB"))
            calibration = Calibration(slopes, sign * offsets, size, decides=False)
    support = PairwiseSupport(np.arange(total), counts, sign * coefficients)
    model = _model(kernel, support, -sign * numbers("rho", n_pairs), Rows(X))
    found = Predictor(
        X.shape[1], labels, None, calibration, model, finds_outliers=svm_type == "one_class"
    )
    return found if labels is None else with_class_order(found, labels.argsort()), first_index


def _support_vectors(
    lines: list[str], n_coefficients: int, lines_before: int
) -> tuple[Floats, LibsvmData]:
    words = [line.split(maxsplit=n_coefficients) for line in lines]
    if any(len(row) < n_coefficients for row in words):
        raise ValueError("a support vector has too few coefficients")
    coefficients = np.array([row[:n_coefficients] for row in words], float).reshape(
        -1, n_coefficients
    )
    text = "".join(f"0 {''.join(row[n_coefficients:])}\n" for row in words)
    data = parse_libsvm(text, lines_before)
    if not np.isfinite(coefficients).all():
        raise ValueError("a coefficient is not finite")
    return np.ascontiguousarray(coefficients.T), data


def _model(
    kernel: Kernel, support: PairwiseSupport, intercepts: Floats, vectors: Rows
) -> KernelModel:
    """The file leaves out ‖w‖, which follows from the support vectors' own scores."""
    if kernel.function.name == "linear":
        planes = sparse.csr_array(support.by_score() @ vectors.matrix)
        norms = np.sqrt(Rows(planes).squared_norms())
        return KernelModel(support, intercepts, norms, vectors, planes=stored_planes(planes))
    scaling = RowScaling(kernel, None)
    if len(vectors):
        scaling = RowScaling.choose(kernel, vectors, support.rows, may_shift=False)
    model = KernelModel(support, intercepts, np.zeros(len(intercepts)), vectors, scaling)
    return replace(model, norms=model.measure_norms())
