import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from published_problems import PROBLEMS

from widemargin import descend, plot_descent, plot_step_map, stable_steps, step_map
from widemargin.cli.main import main

# fmt: off
ITERATES = [
    -4, -2.6, -3.16, -2.936, -3.0256, -2.98976, -3.004096, -2.9983616, -3.00065536, -2.999737856,
    -3.0001048576000002, -2.9999580569599997, -3.000016777216, -2.9999932891136, -3.00000268435456,
    -2.999998926258176, -3.0000004294967297, -2.9999998282013083, -3.0000000687194768,
    -2.9999999725122093, -3.0000000109951164, -2.9999999956019536, -3.0000000017592185,
    -2.9999999992963127, -3.000000000281475, -2.99999999988741, -3.000000000045036,
    -2.9999999999819855, -3.000000000007206, -2.999999999997118, -3.000000000001153,
]
# fmt: on
SQUARES = {
    "formula": {"f": "θ^2"},
    "with gradient": {"f": lambda x: x**2, "grad": lambda x: 2 * x},
    "without": {"f": lambda x: x**2},
}


@pytest.mark.parametrize("form", SQUARES)
@pytest.mark.parametrize(
    ("step", "verdict", "factor"),
    [(0.01, "converged", 0.98), (0.75, "converged", -0.5), (1, "cycling", -1), (2, "diverged", -3)],
)
def test_the_square(form, step, verdict, factor):
    run = descend(start=1, step=step, **SQUARES[form])
    assert (run.verdict, run.alternates) == (verdict, factor < 0)
    assert run.factor == pytest.approx(factor)
    assert_allclose(run.path[:20], factor ** np.arange(20), rtol=1e-7, atol=1e-10)
    assert_allclose(run.values, run.path**2)
    assert run.suggested_step == 0.5
    assert run.explain().lower().startswith(verdict)


def test_a_perfect_step_and_a_perfect_start():
    assert descend("θ^2", 1, step=0.5).path.tolist() == [1, 0]
    assert (descend("θ^2", 0, step=7).verdict, descend("θ^2", 0, step=7).steps) == ("converged", 0)
    assert descend("θ^2", 0, max_steps=5, tol=0).steps == 5


def test_sign_descent_hops_for_ever_unless_its_steps_shrink():
    run = descend("θ^2", 1, rule="sign", step=0.3)
    assert (run.verdict, run.period, run.amplitude) == ("cycling", 2, pytest.approx(0.3))
    assert_allclose(sorted(run.path[-2:]), [-0.2, 0.1])
    assert descend("θ^2", 1, rule="sign", step=lambda k: 0.3 * 0.9**k).verdict == "converged"


def test_the_iterates_bit_for_bit(capsys):
    run = descend("(θ+3)^2", -4, step=0.7, max_steps=30, tol=0)
    assert (run.path.tolist(), run.verdict) == (ITERATES, "converged")
    assert run.factor == pytest.approx(-0.4)
    command = ["descend", "(x+3)**2", "--start", "-4", "--step", "0.7", "--steps", "30"]
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["path"] == ITERATES
    main(command)
    lines = capsys.readouterr().out.splitlines()
    assert [float(line.split()[1]) for line in lines[1:32]] == ITERATES


def test_the_command_takes_values_that_start_with_a_minus(capsys):
    assert main(["descend", "-x^2+y^2", "--start", "-1e-3,2", "--step", "0.1"]) == 0
    assert "Unbounded" in capsys.readouterr().out
    assert main(["descend", "x.real", "--start", "1"]) == 2


def test_verdicts_agree_with_the_eigenvalues():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        size, rule = rng.integers(1, 6), rng.choice(["gradient", "momentum", "nesterov"])
        curvatures = 10 ** rng.uniform(-1, 1, size) * rng.choice([1, -0.1], size, p=[0.95, 0.05])
        axes = np.linalg.qr(rng.normal(size=(size,) * 2)).Q
        H, centre = axes * curvatures @ axes.T, rng.standard_normal(size)
        step, beta = rng.uniform(0.05, 3) / abs(curvatures).max(), 0.5 * (rule != "gradient")
        shrink = 1 - step * curvatures
        ahead = shrink if rule == "nesterov" else np.ones(size)
        radii = [
            abs(np.roots([1, -s - beta * a, beta * a])).max()
            for s, a in zip(shrink, ahead, strict=True)
        ]
        growth = "diverged" if curvatures[np.argmax(radii)] > 0 else "unbounded"
        allowed = {"converged" if max(radii) < 1 else growth}
        allowed |= {"step_limit"} if abs(max(radii) - 1) < 0.01 else set()
        run = descend(
            lambda x, H=H, centre=centre: (x - centre) @ H @ (x - centre) / 2,
            rng.standard_normal(size),
            lambda x, H=H, centre=centre: H @ (x - centre),
            rule=rule,
            step=step,
            momentum=beta,
        )
        assert run.verdict in allowed, (curvatures, step, rule)


@pytest.mark.parametrize(
    ("f", "start", "options", "verdict"),
    [
        ("x^2", 1, {"step": 1.00001}, "diverged"),
        ("x^2", 1, {"step": 1.001, "max_steps": 30}, "diverged"),
        ("x^2", 1, {"step": 2, "max_steps": 4}, "diverged"),
        ("x^2 + log(1 + x^2)", 1, {"step": 1}, "diverged"),
        ("x^4", 2, {"step": 1}, "diverged"),
        (math.cosh, 5, {"step": 1}, "diverged"),
        ("x^2", 1, {"step": 0.9999999}, "step_limit"),
        ("(x - 1e6)^2", 1e6 + 1, {"step": 0.99999}, "step_limit"),
        ("x^2", 1, {"step": 1e-6}, "step_limit"),
        ("x^4", 1, {"step": 0.01}, "step_limit"),
        ("x^3", 1, {"step": 1e-3, "max_steps": 30}, "step_limit"),
        ("exp(x)", 0, {"step": 0.1}, "step_limit"),
        ("(x^2 - 1)^2", 0.3, {"step": 0.45}, "step_limit"),  # chaos
        ("sqrt(1 + x^2)", 0.1, {"step": 2.5}, "cycling"),
        ("(x^2 - 1)^2", 0.3, {"step": 0.3}, "cycling"),
        ("abs(x)", 1, {"step": 0.3}, "cycling"),
        ("x", 0, {"step": 0.1}, "unbounded"),
        ("x", 0, {}, "unbounded"),
        ("x^3", -1, {"step": 0.1}, "unbounded"),
        ("-log(x)", 1, {"step": 0.1}, "unbounded"),
        ("-log(x)", 1, {}, "unbounded"),
        ("x^2 - y", [1, 0], {"step": 0.1}, "unbounded"),
        (lambda x: -math.exp(x), 1, {"step": 1}, "unbounded"),
        ("x^2 - y^2", [1, 0], {"step": 0.1}, "saddle"),
        ("cos(x)", 0, {}, "saddle"),
        ("-x^4", 0, {}, "saddle"),
        ("x^3", 1, {}, ("saddle", "unbounded")),
        ("x^3", 0, {}, "saddle"),
        ("-x^2 * y^2", [0, 0], {}, "saddle"),
        (lambda x: x @ x - 2 * x[7] ** 2, np.zeros(300), {}, "saddle"),
        ("x*y*z", [0, 0, 0], {}, "saddle"),
        ("(y - x^2) * (y - 2*x^2)", [0, 0], {}, "saddle"),
        ("(y - x^2) * (y - 2*x^2) + 5*z^2", [0, 0, 0], {}, "saddle"),
        ("(y - x^2)^2", [0, 0], {}, "converged"),
        ("(y - x^2)^2 + x^6", [0, 0], {}, "converged"),
        ("abs(log(x))", 3, {}, "converged"),
        ("abs(x)", 1, {}, "stalled"),
        (lambda x: (x - 1) ** 2, [0.0], {}, "converged"),
        ("x^4", 1, {}, "converged"),
        ("(x + y)^2", [1, 2], {}, "converged"),
        ("exp(x)", 0, {}, "converged"),
        ("x - log(x)", 30, {}, "converged"),
        (lambda x: 1e6 + (x - 2) ** 2, 30, {}, "converged"),
        ("x^2", 1, {"step": 1e-20}, "stalled"),
        ("sqrt(x)", 1, {"step": 0.3}, "stalled"),
        (math.sqrt, 1, {"step": 0.3}, "stalled"),
        (lambda x: x**1.5 + x, 1, {"step": 0.3}, "stalled"),
    ],
)
def test_verdicts_beyond_quadratics(f, start, options, verdict):
    run = descend(f, start, **options)
    assert run.verdict in (verdict if isinstance(verdict, tuple) else [verdict])
    assert np.isfinite(run.path).all()
    assert np.isfinite(run.values).all()
    if verdict in ("diverged", "cycling") and f != "abs(x)":
        retry = descend(f, start, step=run.suggested_step)
        assert retry.verdict in ("converged", "step_limit")
        assert retry.value < run.values[0]


def test_chaos_is_not_divergence_and_overflow_is_not_a_stall():
    grid = step_map("(x^2 - 1)^2", np.linspace(0.11, 1.2, 200), [0.34, 0.35, 0.4, 0.6])
    assert set(grid.verdicts[:, :3].ravel()) <= {"step_limit", "cycling"}
    assert set(grid.verdicts[:, 3]) == {"diverged"}


def test_a_longer_cycle():
    assert descend("(x^2 - 1)^2", 0.9, step=0.315).period == 4


@pytest.mark.parametrize("start", np.linspace(-2.8, 2.8, 8) + 6 * np.pi)
def test_the_step_free_rule_stays_in_its_valley(start):
    assert descend("-100*cos(x)", start).x == pytest.approx(6 * np.pi)


def test_the_step_free_rule_reaches_published_minima():
    runs = {name: descend(p.value, p.start, p.gradient) for name, p in PROBLEMS.items()}
    assert sum(PROBLEMS[name].is_solved_by(run.x) for name, run in runs.items()) >= 11


def test_a_run_can_skip_its_path():
    options = {"f": lambda x: x @ x, "start": np.ones(5), "grad": lambda x: 2 * x, "step": 0.01}
    lean, full = descend(**options, keep_path=False), descend(**options)
    assert lean.path is None
    assert (lean.x.tolist(), lean.steps, lean.factor) == (full.x.tolist(), full.steps, full.factor)


def test_stable_steps():
    assert stable_steps("θ^2", 3) == (0, 1)
    assert stable_steps("x**2 + 5*y**2", [0, 0]) == (0, 0.2)
    assert stable_steps(lambda x: x[0] ** 2 + 5 * x[1] ** 2, [1, 1]) == pytest.approx(
        (0, 0.2), 1e-4
    )
    assert stable_steps(lambda x: x * x + 1e9, 1) == pytest.approx((0, 1), 1e-3)
    assert stable_steps("-x^2", 0) == (0, math.inf)


@pytest.mark.parametrize("rule", ["gradient", "sign", "momentum", "nesterov"])
@pytest.mark.parametrize(
    ("f", "grad", "starts"),
    [
        ("(x^2 - 1)^2", None, np.linspace(-2, 2, 5)),
        ("x^2 - log(x)", None, [0.5, 3]),
        ("x^2 - y^2/9", None, [[1, 0], [1, 1]]),
        (lambda x: x @ x, lambda x: 2 * x, [[1, 2], [0, 0]]),
    ],
)
def test_a_map_agrees_with_single_runs(rule, f, grad, starts):
    steps = [1e-4, 0.1, 0.3, 1, 1.7]
    grid = step_map(f, starts, steps, grad, rule, max_steps=400)
    runs = [[descend(f, x, grad, rule, step, 400) for step in steps] for x in starts]
    assert grid.verdicts.tolist() == [[run.verdict for run in row] for row in runs]
    assert grid.counts.tolist() == [[run.steps for run in row] for row in runs]


@pytest.mark.parametrize(
    "formula",
    [
        "9**9**9**9",
        "x + 9**9**9**9",
        "((((((x+x)^99)^99)^99)^99)^99)^99",
        "exp(exp(exp(exp(exp(exp(x/x))))))",
        "__import__('os').getcwd()",
        "x.real",
        "[x][0]",
        "lambda: x",
        "x if x else 1",
        "'x' * 9",
        "x + 1j",
        "x + 1/0",
        "x + (-1)^0.5",
        "x + log(0)",
        "x + 1e999",
        "sin",
        "2x",
        "3",
        "",
        "sin(" * 50 + "x" + ")" * 50,
        "x+" * 5000 + "x",
    ],
    ids=lambda formula: formula[:30],
)
def test_a_formula_is_only_arithmetic(formula):
    with pytest.raises(ValueError, match="formula"):
        descend(formula, 1)


def test_formulas_read_as_written():
    run = descend("(b - 2)² + (A + pi)^2 + exp(-c - 1000.0) * 0 + c*c", [0, 0, 1])
    assert_allclose(run.x, [-np.pi, 2, 0], atol=1e-8)
    assert descend("+".join(["x^2"] * 200), 1).values[0] == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": -1}, "positive"),
        ({"step": [0.1, math.nan]}, "positive"),
        ({"rule": "sign"}, "needs a step"),
        ({"rule": "newton"}, "rule must be"),
        ({"start": [1, 2]}, "variables are x"),
        ({"start": math.inf}, "infinity"),
        ({"f": "log(x)", "start": -1}, "at the start"),
        ({"max_steps": 2.5}, "whole number"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        descend(**{"f": "x^2", "start": 1} | options)


@pytest.mark.parametrize(
    ("f", "start", "step"),
    [("x^2", 1, 2), ("x^2", 0, 1), ("x^2 + log(y)^2", [1, 2], 0.1), ("x*y*z", [1, 2, 3], 0.1)],
)
def test_runs_are_drawn(f, start, step, tmp_path):
    figure = plot_descent(descend(f, start, step=step))
    figure.savefig(tmp_path / "run.png")
    assert figure.axes[0].lines


def test_a_map_is_drawn(tmp_path):
    figure = plot_step_map(step_map("x^2", [1, 2], [2, 0.5, 1]))
    figure.savefig(tmp_path / "map.png")
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "converged",
        "cycling",
        "diverged",
    ]
