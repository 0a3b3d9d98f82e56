"""Problems 1 to 9 and 12 to 14 of Moré, Garbow and Hillstrom (1981), with their published minima.

Each is a sum of squared residuals. The gradient comes from a complex step, which is exact.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Problem:
    residuals: object
    start: tuple
    minima: tuple = (0.0,)

    def value(self, x):
        return np.sum(np.square(self.residuals(*x)))

    def gradient(self, x):
        return np.array([self.value(x + 1e-40j * axis).imag * 1e40 for axis in np.eye(len(x))])

    def is_solved_by(self, x):
        return any(abs(self.value(x) - least) <= 1e-5 * least + 1e-10 for least in self.minima)


TEN, FIFTEEN = np.arange(1, 11), np.arange(1, 16)
BARD = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
BELL = np.array([9, 44, 175, 540, 1295, 2420, 3521, 3989, 3521, 2420, 1295, 540, 175, 44, 9]) / 1e4


def helix(x, y, z):
    turn = np.arctan(y / x) / (2 * np.pi) + 0.5 * (x.real < 0)
    return [10 * (z - 10 * turn), 10 * (np.sqrt(x**2 + y**2) - 1), z]


def box(x, y, z):
    t = TEN / 10
    return np.exp(-t * x) - np.exp(-t * y) - z * (np.exp(-t) - np.exp(-10 * t))


def wood(a, b, c, d):
    valleys = [10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c]
    return [*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5]


PROBLEMS = {
    "Rosenbrock": Problem(lambda x, y: [10 * (y - x**2), 1 - x], (-1.2, 1)),
    "Freudenstein and Roth": Problem(
        lambda x, y: [x - 13 + ((5 - y) * y - 2) * y, x - 29 + ((y + 1) * y - 14) * y],
        (0.5, -2),
        (0.0, 48.9842),
    ),
    "Powell badly scaled": Problem(
        lambda x, y: [1e4 * x * y - 1, np.exp(-x) + np.exp(-y) - 1.0001], (0, 1)
    ),
    "Brown badly scaled": Problem(lambda x, y: [x - 1e6, y - 2e-6, x * y - 2], (1, 1)),
    "Beale": Problem(lambda x, y: [1.5, 2.25, 2.625] - x * (1 - y ** TEN[:3]), (1, 1)),
    "Jennrich and Sampson": Problem(
        lambda x, y: 2 + 2 * TEN - np.exp(TEN * x) - np.exp(TEN * y), (0.3, 0.4), (124.362,)
    ),
    "Helical valley": Problem(helix, (-1, 0, 0)),
    "Bard": Problem(
        lambda x, y, z: BARD - x - FIFTEEN / (y * FIFTEEN[::-1] + z * (8 - abs(FIFTEEN - 8))),
        (1, 1, 1),
        (8.21487e-3,),
    ),
    "Gaussian": Problem(
        lambda x, y, z: x * np.exp(-y * ((8 - FIFTEEN) / 2 - z) ** 2 / 2) - BELL,
        (0.4, 1, 0),
        (1.12793e-8,),
    ),
    "Box three-dimensional": Problem(box, (0, 10, 20)),
    "Powell singular": Problem(
        lambda a, b, c, d: [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2],
        (3, -1, 0, 1),
    ),
    "Wood": Problem(wood, (-3, -1, -3, -1)),
}
