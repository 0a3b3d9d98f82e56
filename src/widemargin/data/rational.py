"""Floats as exact numbers. Every float is an integer times a power of two."""

from dataclasses import dataclass
from typing import Any

import flint
import numpy as np

from widemargin.runtime.arrays import Floats


@dataclass(frozen=True)
class ExactMatrix:
    """A float matrix, exactly: `integers` times the rational number `unit`."""

    integers: Any  # flint.fmpz_mat
    unit: Any  # flint.fmpq
    bits: int  # in the longest integer

    @classmethod
    def of(cls, values: Floats) -> "ExactMatrix":
        fractions, exponents = np.frexp(values)
        mantissas = (fractions * 2.0**53).astype(np.int64)
        # Shedding trailing zeros keeps counts and indicators as small integers.
        trailing = np.maximum(np.frexp(mantissas & -mantissas)[1] - 1, 0)
        is_used = mantissas != 0
        lowest_bits = exponents - 53 + trailing
        power = int(lowest_bits[is_used].min()) if is_used.any() else 0
        shifts = np.where(is_used, lowest_bits - power, 0)
        integers = (mantissas >> trailing).astype(object) << shifts.astype(object)
        bits = int(exponents.max(initial=power, where=is_used)) - power
        return cls(flint.fmpz_mat(integers.tolist()), flint.fmpq(2) ** power, bits)


def rational(number: float) -> Any:
    return flint.fmpq(*number.as_integer_ratio())


def to_float(number: Any) -> float:
    """The float nearest a rational number."""
    return int(number.p) / int(number.q)
