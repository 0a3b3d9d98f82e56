"""An ONNX graph that is written as NumPy: an operation on a `Tensor` adds a node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from widemargin.runtime.errors import import_extra

onnx = import_extra("onnx", "onnx", "Exporting to ONNX")

OPSET, IR_VERSION = 20, 9  # the first with regular expressions
MAX_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes
_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.true_divide: "Div",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.maximum: "Max",
    np.minimum: "Min",
    np.remainder: "Mod",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.sin: "Sin",
    np.tanh: "Tanh",
    np.floor: "Floor",
    np.isnan: "IsNaN",
}
_TESTS = {
    np.equal: "Equal",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.less: "Less",
    np.bitwise_or: "Or",
    np.bitwise_and: "And",
}


class Tensor(NDArrayOperatorsMixin):
    """Beside it a number takes its type, and in arithmetic a truth value counts as 0 or 1."""

    def __init__(self, graph: Graph, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def __array_ufunc__(self, function: Any, _: str, *operands: Any, **__: Any) -> Any:
        if function is np.exp2:
            return np.exp(self * math.log(2))
        kinds = [own.dtype for own in operands if isinstance(own, Tensor) and own.dtype != bool]
        is_logical = function in (np.bitwise_or, np.bitwise_and)
        kind = bool if is_logical else np.result_type(*kinds) if kinds else np.float64
        inputs = [self.graph.tensor(own, kind) for own in operands]
        is_test = function in _TESTS or function is np.isnan
        return self.graph.node(
            (_OPERATORS | _TESTS)[function], *inputs, dtype=bool if is_test else kind
        )

    def apply(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> Any:
        return self.graph.node(operator, self, *others, dtype=dtype or self.dtype, **attributes)

    def astype(self, dtype: Any) -> Any:
        return self if self.dtype == dtype else self.apply("Cast", dtype=dtype, to=_code(dtype))

    def take(self, index: Any, axis: int = 0) -> Any:
        return self.apply("Gather", index, axis=axis)

    def between(self, start: Any, stop: Any) -> Any:
        """These of its rows."""
        ends = (self.graph.tensor(end, np.int64).reshape(1) for end in (start, stop))
        return self.apply("Slice", *ends)

    def reshape(self, *shape: int) -> Any:
        """A 0 keeps that axis as it is."""
        return self.apply("Reshape", shape)

    def expand(self, axis: int) -> Any:
        return self.apply("Unsqueeze", [axis])

    def sum(self, axis: int, *, keepdims: bool = False) -> Any:
        return self.apply("ReduceSum", [axis], keepdims=int(keepdims))

    def argmax(self) -> Any:
        """In each row, the first of the largest."""
        return self.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(cast(Any, self), low), high)

    def choose(self, if_true: Any, if_false: Any) -> Any:
        """As `np.where`. One of the two must be a tensor."""
        kind = (if_true if isinstance(if_true, Tensor) else if_false).dtype
        return self.apply(
            "Where", *(self.graph.tensor(own, kind) for own in (if_true, if_false)), dtype=kind
        )

    @property
    def n_rows(self) -> Any:
        return self.apply("Shape", dtype=np.int64).take(0)

    @property
    def T(self) -> Any:
        return self.apply("Transpose")


class Graph:
    """No name of its own making can be one of the `reserved` ones."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken, self._counter = set(reserved), itertools.count()
        self._nodes, self._constants, self._inputs = list[Any](), list[Any](), list[Any]()
        self._n_bytes = 0
        self._zero: Any = None  # that is known only when the graph runs

    def input(self, name: str, dtype: Any, *shape: int, note: str = "") -> Any:
        self._inputs.append(
            onnx.helper.make_tensor_value_info(name, _code(dtype), ["N", *shape], note)
        )
        tensor = Tensor(self, name, dtype)
        self._zero = self._zero or np.minimum(tensor.n_rows, 0)
        return tensor

    def tensor(self, value: Any, dtype: Any = None) -> Any:
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        self.require_room((array := np.asarray(value, dtype)).nbytes)
        if array.size == 1 and array.dtype == np.float64:
            # ONNX Runtime's optimiser reads a lone constant in single precision, so it is hidden.
            return self.tensor([array, array]).take(self._zero)
        self._n_bytes += array.nbytes
        self._constants.append(onnx.numpy_helper.from_array(array, name := self._name()))
        return Tensor(self, name, array.dtype)

    def require_room(self, n_bytes: int) -> None:
        if self._n_bytes + n_bytes > MAX_BYTES:
            raise ValueError(
                "Stored in full, with its zeros, the model is larger than ONNX's limit of 2 GiB."
            )

    def node(self, operator: str, *inputs: Any, dtype: Any, **attributes: Any) -> Any:
        names = [self.tensor(own).name for own in inputs]
        self._nodes.append(
            onnx.helper.make_node(operator, names, [name := self._name()], **attributes)
        )
        return Tensor(self, name, dtype)

    def concatenate(self, parts: Sequence[Tensor], axis: int = 1) -> Any:
        return parts[0].apply("Concat", *parts[1:], axis=axis)

    def stacked(self, count: Tensor, body: Callable[[Any], Sequence[Tensor]]) -> list[Any]:
        """A loop: for each of the body's results, its rows from all `count` turns."""
        helper, outer = onnx.helper, self._nodes
        self._nodes, turn, going = (
            [],
            Tensor(self, self._name(), np.int64),
            Tensor(self, self._name(), bool),
        )
        results = body(turn)
        before = [Tensor(self, self._name(), own.dtype) for own in results]
        after = [
            so_far.apply("SequenceInsert", own) for so_far, own in zip(before, results, strict=True)
        ]

        def described(scalars: list[Tensor], sequences: list[Tensor]) -> list[Any]:
            return [helper.make_tensor_value_info(s.name, _code(s.dtype), []) for s in scalars] + [
                helper.make_tensor_sequence_value_info(s.name, _code(s.dtype), None)
                for s in sequences
            ]

        ends = described([turn, going], before), described([going.apply("Identity")], after)
        inner, self._nodes = helper.make_graph(self._nodes, self._name(), *ends), outer
        empty = [self._empty_sequence(own.dtype) for own in results]
        lists = [Tensor(self, self._name(), own.dtype) for own in results]
        names = [count.name, "", *(own.name for own in empty)], [own.name for own in lists]
        self._nodes.append(helper.make_node("Loop", *names, body=inner))
        return [own.apply("ConcatFromSequence", axis=0) for own in lists]

    def _empty_sequence(self, dtype: Any) -> Tensor:
        self._nodes.append(
            onnx.helper.make_node("SequenceEmpty", [], [name := self._name()], dtype=_code(dtype))
        )
        return Tensor(self, name, dtype)

    def serialised(
        self, outputs: Mapping[str, tuple[Tensor, Sequence[int]]], **facts: str
    ) -> bytes:
        """Each output comes with its shape after the rows. One named like an input gets a _."""
        helper, described = onnx.helper, []
        for wanted, (tensor, shape) in outputs.items():
            name = next(
                own for k in itertools.count() if (own := wanted + "_" * k) not in self._taken
            )
            self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            described.append(
                helper.make_tensor_value_info(name, _code(tensor.dtype), ["N", *shape])
            )
        graph = helper.make_graph(
            self._nodes, "widemargin", self._inputs, described, self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="widemargin"
        )
        helper.set_model_props(model, facts)
        return bytes(model.SerializeToString())

    def _name(self) -> str:
        return next(name for number in self._counter if (name := f"t{number}") not in self._taken)


def _code(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
