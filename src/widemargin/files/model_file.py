"""The model file: a signature, a version, a checksum, and then MessagePack.

Dataclasses are stored under the names of their fields, so those names are part of the format.
Version 2 only added fields, whose defaults say what version 1 meant.
"""

import hashlib
import math
import os
import re
import struct
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

import msgspec
import numpy as np
from scipy import sparse

from widemargin.files.atomic import replacing
from widemargin.files.source import MAX_BYTES
from widemargin.models.predictor import Predictor
from widemargin.models.validation import check_predictor, require
from widemargin.runtime.arrays import Array
from widemargin.tuning.result import Search

Value = TypeVar("Value")

SIGNATURE, VERSION = b"\x89widemargin\n", 2
_HEADER = struct.Struct(f"<{len(SIGNATURE)}sI32s")  # the last is the body's SHA-256
_ARRAY, _OBJECTS, _CSR = 1, 2, 3  # MessagePack extension types
_Scalar = str | int | float | bool

TABLE, ESTIMATOR = "table", "estimator"  # the kinds of model


@dataclass(frozen=True)
class Stored:
    """A model whose kind is known, and whose contents are yet to be checked."""

    kind: str
    model: msgspec.Raw
    version: int = VERSION

    def decode(self, layout: type[Value]) -> Value:
        """`layout` is a dataclass with a `check` method."""
        try:
            decoder = msgspec.msgpack.Decoder(layout, ext_hook=_unpacked, dec_hook=_checked)
            value: Any = decoder.decode(self.model)
            value.check()
        except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError) as error:
            raise ValueError(f"The model file is not valid: {error}.") from error
        return value  # type: ignore[no-any-return]


def write_model(path: str | os.PathLike[str], kind: str, model: Any) -> None:
    body = msgspec.msgpack.encode({"kind": kind, "model": model}, enc_hook=_packed)
    if _HEADER.size + len(body) > MAX_BYTES:
        raise ValueError(f"The model is larger than the limit of {MAX_BYTES / 2**30:g} GiB.")
    with replacing(path) as stream:
        stream.write(_HEADER.pack(SIGNATURE, VERSION, hashlib.sha256(body).digest()))
        stream.write(body)


def parse_model(data: bytes) -> Stored:
    if not data.startswith(SIGNATURE):
        raise ValueError("This is not a widemargin, LIBSVM or LIBLINEAR model file.")
    _, version, checksum = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    if version > VERSION:
        raise ValueError(
            f"The model file has format version {version}, and this release reads up to "
            f"{VERSION}. Upgrade widemargin."
        )
    body = memoryview(data)[_HEADER.size :]
    if version < 1 or hashlib.sha256(body).digest() != checksum:
        raise ValueError("The model file is damaged or cut short: its checksum does not match.")
    try:
        return replace(msgspec.msgpack.decode(body, type=Stored), version=version)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"The model file is not valid: {error}.") from error


def _packed(value: Any) -> Any:
    def extension(code: int, *parts: Any) -> msgspec.msgpack.Ext:
        return msgspec.msgpack.Ext(code, msgspec.msgpack.encode(parts, enc_hook=_packed))

    if isinstance(value, np.generic):
        return value.item()
    if sparse.issparse(value):
        return extension(_CSR, value.shape, value.data, value.indices, value.indptr)
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return extension(_OBJECTS, value.tolist())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufUS":
        little = value.astype(value.dtype.newbyteorder("<"), copy=False)
        return extension(_ARRAY, little.dtype.str, value.shape, little.tobytes())
    raise ValueError(f"A model file cannot hold {value!r}.")


def _unpacked(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        name, shape, raw = msgspec.msgpack.decode(data, type=tuple[str, list[int], memoryview])
        if not re.fullmatch(r"[<|][biufUS]\d{1,5}", name) or math.prod(shape) > len(raw):
            raise ValueError("an array has a wrong type or size")
        array = np.frombuffer(raw, name).reshape(shape)
        return array.astype(array.dtype.newbyteorder("="))
    if code == _OBJECTS:
        return np.array(msgspec.msgpack.decode(data, type=tuple[list[_Scalar]])[0], object)
    if code == _CSR:
        layout = tuple[tuple[int, int], Any, Any, Any]
        size, *arrays = msgspec.msgpack.decode(data, type=layout, ext_hook=_unpacked)
        matrix = sparse.csr_array(tuple(arrays), shape=size)
        matrix.check_format(full_check=True)
        return matrix
    raise ValueError(f"it holds a value of unknown type {code}")


def _checked(wanted: Any, value: Array) -> Array:
    """An array, if it has the type that its field's annotation gives."""
    (scalar,) = get_args(get_args(wanted)[1])
    if not isinstance(value, np.ndarray) or scalar not in (Any, value.dtype.type):
        raise TypeError(f"expected an array of {scalar.__name__}")
    return value


@dataclass(frozen=True, eq=False)
class SavedEstimator:
    """An estimator as a model file holds it, which can be read without scikit-learn."""

    name: str  # of its class
    parameters: dict[str, Any]
    predictor: Predictor
    attributes: dict[str, Any]  # the fitted ones that the predictor does not give
    feature_names: Array | None = None
    search: Search | None = None
    first_index: int | None = None  # its first column's index, if it came from a LIBSVM file

    def check(self) -> None:
        check_predictor(self.predictor)
        names = self.feature_names
        require(names is None or names.shape == (self.predictor.n_columns,))
        require(self.search is None or self.search.tried)
        require(self.first_index in (None, 0, 1))
