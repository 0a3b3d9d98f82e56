"""Every subcommand's options."""

from argparse import ArgumentParser
from importlib.metadata import version


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="widemargin", description="Maximum-margin learning.")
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
    return parser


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
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="the file's encoding (default: detected)")
    _add_output(parser)


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="OUT.png", help="draw a picture (PNG, SVG or PDF)")
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
