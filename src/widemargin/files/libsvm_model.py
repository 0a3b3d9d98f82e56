"""LIBSVM's model file. With two classes its score favours the first, and ours the second."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.labels import MAX_CLASSES
from widemargin.data.rows import Rows
from widemargin.files.atomic import replacing
from widemargin.files.libsvm_data import parse_libsvm
from widemargin.files.saved_estimator import SavedEstimator
from widemargin.kernels.embedding import Embedding
from widemargin.kernels.formulas import LINEAR, Kernel
from widemargin.models.kernel_model import KernelModel
from widemargin.models.pairs import PairwiseSupport, combine, pair_table
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.models.soundness import check_predictor
from widemargin.runtime.arrays import Floats, Indices

SIGNATURE = b"svm_type "
KERNELS = ("linear", "polynomial", "rbf", "sigmoid")
ESTIMATORS = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
    "one_class": "OneClassSVM",
}
MAX_PLANE_ENTRIES = 1 << 27


def write_libsvm_model(path: str | os.PathLike[str], saved: SavedEstimator) -> None:
    with replacing(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in _lines(saved))


def _lines(saved: SavedEstimator) -> Iterator[str]:
    predictor, types = saved.predictor, {name: svm_type for svm_type, name in ESTIMATORS.items()}
    svm_type = types.get(saved.name, "epsilon_svr" if predictor.classes is None else "c_svc")
    model, classes, calibration = predictor.kernel_model, predictor.classes, predictor.calibration
    if model is None or model.vectors is None:
        raise ValueError("LIBSVM's format is for kernel estimators with a built-in kernel.")
    kernel = model.embedding.kernel if model.embedding else Kernel(LINEAR)
    sign = -1 if classes is not None and len(classes) == 2 else 1
    header: dict[str, Any] = {"svm_type": svm_type, "kernel_type": KERNELS[kernel.kind]}
    header |= kernel.parameters | {"nr_class": 2 if classes is None else len(classes)}
    header |= {"total_sv": len(model.vectors), "rho": -sign * model.intercepts}
    if classes is not None:
        if (
            classes.dtype.kind not in "biuf"
            or (classes != classes.clip(-(2**31), 2**31 - 1).round()).any()
        ):
            raise ValueError("LIBSVM's format takes only 32-bit whole numbers as class labels.")
        header["label"] = classes.astype(np.int64)
        if calibration:
            header |= {"probA": -calibration.slopes, "probB": -sign * calibration.offsets}
        header["nr_sv"] = model.support.counts
    for key, values in header.items():
        yield " ".join(map(str, [key, *np.ravel(values).tolist()]))
    yield "SV"
    X = sparse.csr_array(model.vectors.matrix)
    for row, coefficients in enumerate((sign * model.support.coefficients.T).tolist()):
        part = slice(X.indptr[row], X.indptr[row + 1])
        pairs = zip((X.indices[part] + 1).tolist(), X.data[part].tolist(), strict=True)
        yield " ".join(
            [*map(repr, coefficients), *(f"{index}:{value!r}" for index, value in pairs)]
        )


def parse_libsvm_model(data: bytes, n_columns: int = 0) -> SavedEstimator:
    """The model, with at least `n_columns` columns. The file records no C, nu or epsilon."""
    try:
        head, found, body = data.decode("ascii").replace("\r\n", "\n").partition("\nSV\n")
        if not found or not data.endswith(b"\n"):
            raise ValueError("it is cut short")
        header = {key: values for key, *values in map(str.split, head.splitlines())}
        predictor = _parse(header, body.splitlines(), n_columns)
        check_predictor(predictor)
    except KeyError as error:
        raise ValueError(f"The LIBSVM model file has no {error.args[0]} line.") from error
    except (ValueError, IndexError, OverflowError) as error:
        raise ValueError(
            f"The LIBSVM model file is not valid: {str(error).rstrip('.')}."
        ) from error
    parameters: dict[str, Any] = {"kernel": predictor.kernel_name, **predictor.kernel_parameters}
    if predictor.calibration:
        parameters["probability"] = True
    return SavedEstimator(ESTIMATORS[header["svm_type"][0]], parameters, predictor, {})


def _parse(header: dict[str, list[str]], lines: list[str], n_columns: int) -> Predictor:
    def numbers(key: str, count: int, kind: type = float) -> Any:
        values: Any = np.array(header[key], kind)
        if len(values) != count or not np.isfinite(values).all():
            raise ValueError(f"{key} should have {count} finite numbers")
        return values

    svm_type, name, size = (
        header["svm_type"][0],
        header["kernel_type"][0],
        int(header["nr_class"][0]),
    )
    if svm_type not in ESTIMATORS or name not in KERNELS or not 2 <= size <= MAX_CLASSES:
        raise ValueError(f"{svm_type} with a {name} kernel and {size} classes is not supported")
    if len(lines) != (total := int(header["total_sv"][0])):
        raise ValueError(f"it has {len(lines)} support vectors, where its header says {total}")
    kernel = Kernel(KERNELS.index(name))
    kernel = kernel._replace(
        **{key: numbers(key, 1, type(value)).item() for key, value in kernel.parameters.items()}
    )
    coefficients, X = _support_vectors(lines, size - 1, len(header) + 1, n_columns)
    n_pairs, counts = size * (size - 1) // 2, np.array([total])
    intercepts, classes, calibration = -numbers("rho", n_pairs), None, None
    order, precedence = np.arange(total), None
    if svm_type.endswith("svc"):
        labels, counts = numbers("label", size, int), numbers("nr_sv", size, int)
        if len(set(labels)) < size or counts.min() < 0 or sum(counts.tolist()) != total:
            raise ValueError("label and nr_sv do not match the support vectors")
        order, coefficients, pairs, signs = _sorted_by_label(labels, counts, coefficients)
        classes, counts, intercepts = (
            np.sort(labels),
            counts[labels.argsort()],
            signs * intercepts[pairs],
        )
        precedence = classes.searchsorted(labels)
        if "probA" in header:
            slopes, offsets = (-numbers(key, n_pairs)[pairs] for key in ("probA", "probB"))
            calibration = Calibration(slopes, signs * offsets, size)
    support = PairwiseSupport(np.arange(total), counts, coefficients)
    model = replace(_model(kernel, support, intercepts, Rows(X[order])), precedence=precedence)
    return Predictor(
        X.shape[1], classes, None, calibration, model, finds_outliers=svm_type == "one_class"
    )


def _support_vectors(
    lines: list[str], n_coefficients: int, lines_before: int, n_columns: int
) -> tuple[Floats, Any]:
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
    X = data.X[:, data.first_index :]
    X.resize(len(lines), max(X.shape[1], n_columns))
    return np.ascontiguousarray(coefficients.T), X


def _sorted_by_label(
    labels: Indices, counts: Indices, coefficients: Floats
) -> tuple[Indices, Floats, Indices, Floats]:
    """LIBSVM lists classes as it met them. Return the rows' order and their coefficients when the
    labels are sorted, and for each pair its place in the file and the sign of its score there.
    """
    size, places = len(labels), labels.argsort()
    owners = np.arange(size).repeat(counts)
    order = np.argsort(labels[owners], kind="stable")
    own, slots = places.argsort()[owners[order]], np.arange(size - 1)[:, None]
    rivals = slots + (slots >= own)  # among the sorted classes
    theirs = places[rivals] - (places[rivals] > places[own])
    # A coefficient is positive for the rows of the class that its pair's score favours.
    is_flipped = (places[rivals] > places[own]) != ((rivals > own) != (size == 2))
    positive, negative = places[pair_table(size)]
    low, high = np.minimum(positive, negative), np.maximum(positive, negative)
    pairs = low * size - low * (low + 1) // 2 + high - low - 1
    signed = np.where(is_flipped, -1, 1) * coefficients[theirs, order]
    return order, signed, pairs, np.where(positive < negative, 1.0, -1.0)


def _model(
    kernel: Kernel, support: PairwiseSupport, intercepts: Floats, vectors: Rows
) -> KernelModel:
    """The file leaves out ‖w‖, which follows from the support rows' own scores."""
    if kernel.kind == LINEAR:
        if len(intercepts) * vectors.n_columns > MAX_PLANE_ENTRIES:
            raise ValueError(f"its planes would hold over {MAX_PLANE_ENTRIES:,} numbers")
        sums = [vectors.take(g).weighted_sum(support.coefficients[:, g]) for g in support.groups]
        planes = np.ascontiguousarray(combine(sums).T)
        return KernelModel(
            support, intercepts, np.linalg.norm(planes, axis=1), vectors, planes=planes
        )
    embedding = Embedding(kernel, None)
    if len(vectors):
        embedding = Embedding.choose(kernel, vectors, support.rows, may_shift=False)
    model = KernelModel(support, intercepts, np.zeros(len(intercepts)), vectors, embedding)
    return replace(model, norms=model.measure_norms())
