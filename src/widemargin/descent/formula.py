"""From a formula's text to its value and exact derivatives.

The text is data. Python's parser turns it into a tree, and only arithmetic and known functions
are copied from that tree into SymPy, whose own parser would run it as code.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from widemargin.runtime.errors import import_extra
from widemargin.runtime.threads import cached_property

sympy = import_extra("sympy", "formula", "A formula")

MAX_LENGTH, MAX_NESTING = 1000, 20
LARGEST_NUMBER = 1e300


class signum(sympy.Function):  # type: ignore[misc,name-defined]
    """The slope of `fabs`. Its jump counts as flat."""

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.S.Zero


class fabs(sympy.Function):  # type: ignore[misc,name-defined]
    """SymPy's own Abs allows for a complex argument, which makes its slope 0/0 at the kink."""

    def fdiff(self, argindex: int = 1) -> Any:
        return signum(self.args[0])

    @classmethod
    def eval(cls, argument: Any) -> Any:
        return abs(argument) if argument.is_number else None


_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    name: getattr(sympy, name)
    for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log")
} | {"ln": sympy.log, "sqrt": sympy.sqrt, "abs": fabs}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_SPELLINGS = str.maketrans({"^": "**", "²": "**2", "³": "**3", "−": "-", "×": "*", "·": "*"})


class Formula:
    """A function of its variables in alphabetical order. Each takes a number or an array."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"The formula is longer than the limit of {MAX_LENGTH} characters.")
        self._variables: dict[str, Any] = {}
        # Numbers enter SymPy as symbols, so that it can neither rearrange nor raise them: it
        # would turn exp(x - 1000.0) into an underflow times an overflow.
        self._numbers: dict[float, Any] = {}
        self._expression = self._symbolic(self._convert(_parse(text), nesting=0))
        if not self._variables:
            raise ValueError(f"The formula {text!r} has no variable.")
        self.variables = tuple(sorted(self._variables, key=lambda name: (name.casefold(), name)))
        self._symbols = [self._variables[name] for name in self.variables]
        self._slopes = [self._expression.diff(symbol) for symbol in self._symbols]
        self.value, self.gradient = self._compile(self._expression), self._compile(self._slopes)

    @cached_property
    def hessian(self) -> Callable[..., Any]:
        """The second derivatives, row after row in one list."""
        curvatures = [slope.diff(symbol) for slope in self._slopes for symbol in self._symbols]
        return self._compile(curvatures)

    def _compile(self, expression: Any) -> Callable[..., Any]:
        # The code that this generates holds only SymPy's own names, none of the user's text.
        arguments = [*self._numbers.values(), *self._symbols]
        modules = [{"fabs": np.abs, "signum": np.sign, "whole_power": _by_squaring}, "numpy"]
        function = sympy.lambdify(arguments, expression, modules, cse=_steps, docstring_limit=0)
        return partial(function, *map(np.float64, self._numbers))

    def _convert(self, node: ast.expr, nesting: int) -> Any:
        """A float if the node is constant, and otherwise a SymPy expression."""
        if nesting > MAX_NESTING:
            raise ValueError(f"The formula is nested deeper than the limit of {MAX_NESTING}.")
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return _as_float(number, node)
            case ast.Name(id=name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Name(id=name) if name not in _FUNCTIONS:
                fresh = sympy.Symbol(f"v{len(self._variables)}", real=True)
                return self._variables.setdefault(name, fresh)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._apply(
                    _OPERATORS[type(op)], [self._convert(operand, nesting + 1)], node
                )
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                # A long sum or product leans to the left, and that is not nesting.
                is_chain = isinstance(left, ast.BinOp) and _rank(left.op) == _rank(op) < 2
                parts = [
                    self._convert(left, nesting + (not is_chain)),
                    self._convert(right, nesting + 1),
                ]
                return self._apply(_OPERATORS[type(op)], parts, node)
            case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if name in _FUNCTIONS:
                return self._apply(_FUNCTIONS[name], [self._convert(inner, nesting + 1)], node)
        raise ValueError(
            f"A formula cannot hold {ast.unparse(node)[:60]!r}. It may use numbers, variables, "
            f"+ - * / ^ and these functions of one argument: {', '.join(_FUNCTIONS)}."
        )

    def _apply(self, function: Callable[..., Any], parts: list[Any], node: ast.expr) -> Any:
        if all(isinstance(part, float) for part in parts):
            try:
                return _as_float(function(*parts), node)
            except ArithmeticError:
                return _as_float(math.nan, node)
        operands = [self._symbolic(part) for part in parts]
        if function is operator.pow and isinstance(power := parts[1], float):
            # With a symbol for its exponent, the slope of x² would be 0/0 at the origin.
            is_whole = power.is_integer() and abs(power) <= 100
            operands[1] = sympy.Integer(power) if is_whole else sympy.Float(power, 17)
        result = function(*operands)
        for number in result.atoms(sympy.Number):
            _as_float(number, node)
        return _as_float(result, node) if result.is_number else result

    def _symbolic(self, part: Any) -> Any:
        if not isinstance(part, float):
            return part
        return self._numbers.setdefault(part, sympy.Symbol(f"c{len(self._numbers)}", real=True))


def _steps(expression: Any) -> tuple[list[Any], Any]:
    """Shared parts and the result, with whole powers marked: NumPy's are slow on negative bases."""

    def marked(part: Any) -> Any:
        return part.replace(
            lambda node: node.is_Pow and node.exp.is_Integer and node.exp > 2,
            lambda node: sympy.Function("whole_power")(*node.args),
        )

    shared, result = sympy.cse(expression, list=False)
    steps = [(name, marked(part)) for name, part in shared]
    return steps, list(map(marked, result)) if isinstance(result, list) else marked(result)


def _by_squaring(base: Any, exponent: int) -> Any:
    if exponent == 1:
        return base
    even = _by_squaring(base * base, exponent // 2)
    return even * base if exponent % 2 else even


def _parse(text: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(" ".join(text.translate(_SPELLINGS).split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(
            f"{text[:60]!r} is not a formula. Write every product with *, as in 2*x^2 + 1."
        ) from error


def _rank(op: ast.operator) -> int:
    return 0 if isinstance(op, ast.Add | ast.Sub) else 2 if isinstance(op, ast.Pow) else 1


def _as_float(number: Any, node: ast.expr) -> float:
    try:
        if abs(value := float(number)) <= LARGEST_NUMBER:
            return value
    except (TypeError, ArithmeticError):
        pass
    raise ValueError(
        f"In the formula, {ast.unparse(node)[:60]} is too large, or not a real number."
    )
