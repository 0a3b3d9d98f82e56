"""Every subcommand's options."""

from argparse import ArgumentParser, BooleanOptionalAction
from importlib.metadata import version
from typing import Any


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="widemargin", description="Maximum-margin learning.")
    parser.add_argument("--version", action="version", version=version("widemargin"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_separable(
        commands.add_parser(
            "separable",
            help="find the widest margin between two classes, or show that there is none",
            description="Find the widest margin between two classes, or show that there is none.",
            epilog="Exit codes: 0 separable, 1 not separable, 2 bad input, 3 undecided.",
        )
    )
    _add_descend(
        commands.add_parser(
            "descend",
            help="run gradient descent on a formula, and explain what happened",
            description="Run gradient descent on a formula, and explain what happened.",
        )
    )
    return parser


class _Parser(ArgumentParser):
    def _parse_optional(self, word: str) -> Any:
        """Take -x**2, -1e-3 and -1,2 for values, which argparse would take for options."""
        is_value = not word.startswith("--") and word != "-h"
        return None if is_value else super()._parse_optional(word)


def _add_separable(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a CSV or LIBSVM file, gzipped or not; - for standard input")
    add("--target", metavar="COL", help="the column of labels (default: the last)")
    add("--drop", metavar="COL", action="append", default=[], help="leave a column out; repeatable")
    add(
        "--scale",
        choices=["none", "standard"],
        default="none",
        help="measure in the file's own units (the default) or in standard deviations",
    )
    add("--prove", action="store_true", help="confirm the verdict in exact arithmetic")
    add("--max-time", metavar="SECONDS", type=float, help="stop the solve after about this long")
    add("--header", action=BooleanOptionalAction, help="is there a header? (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="the file's encoding (default: detected)")
    _add_output(parser)


def _add_descend(parser: ArgumentParser) -> None:
    def numbers(text: str) -> list[float]:
        return [float(part) for part in text.replace(",", " ").split()]

    add = parser.add_argument
    add("formula", metavar="FORMULA", help='the function to minimise, such as "x^2 + 5*y^2"')
    add(
        "--start",
        metavar="X",
        type=numbers,
        nargs="+",
        required=True,
        help="a number for each variable, in alphabetical order",
    )
    add("--step", metavar="SIZE", type=float, help="the step size (default: found as it goes)")
    add("--steps", metavar="N", type=int, help="take exactly N steps (default: until converged)")
    add("--rule", choices=["gradient", "sign", "momentum", "nesterov", "adaptive"])
    add("--momentum", metavar="BETA", type=float, default=0.9, help="default: %(default)s")
    _add_output(parser)


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="OUT.png", help="draw a picture (PNG, SVG or PDF)")
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
