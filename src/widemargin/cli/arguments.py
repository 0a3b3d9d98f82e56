"""Every subcommand's options."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from importlib.metadata import version
from typing import Any

EXPORT_FORMATS = ("onnx", "libsvm", "liblinear")
FILE_HELP = (
    "CSV, TSV, Parquet, xlsx, ARFF or LIBSVM format, compressed or not; - for standard input; "
    "or a folder or glob of Parquet files, which is streamed"
)


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="widemargin", description="Maximum-margin learning.")
    parser.add_argument("--version", action="version", version=version("widemargin"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_options, purpose in (
        ("fit", _add_fit, "fit, tune, score and save a model of a raw table"),
        ("predict", _add_predict, "apply a saved model to a file, and write the answers as CSV"),
        ("inspect", _add_inspect, "describe a saved model"),
        ("export", _add_export, "write a saved model in ONNX's, LIBSVM's or LIBLINEAR's format"),
        ("compile", lambda _: None, "compile all the code now, so that no later command has to"),
        ("separable", _add_separable, "find the widest margin, or show that there is none"),
        ("descend", _add_descend, "run gradient descent on a formula, and explain what happened"),
    ):
        description = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=description)
        add_options(command)
        command.add_argument("--json", action="store_true", help="print the whole result as JSON")
    return parser


class _Parser(ArgumentParser):
    def _parse_optional(self, word: str) -> Any:
        """Take -x**2, -1e-3 and -1,2 for values, which argparse would take for options."""
        is_value = not word.startswith("--") and word not in self._option_string_actions
        return None if is_value else super()._parse_optional(word)


def _add_fit(parser: ArgumentParser) -> None:
    def gamma(text: str) -> str | float:
        return text if text in ("scale", "auto") else float(text)

    _add_data(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="save the model here")
    add("--report", metavar="OUT.html", help="explain the model on one offline page")
    add("--show-cells", action="store_true", help="let the report show rows' own values")
    add("--tune", action="store_true", help="learn the columns' scales, and search for C and gamma")
    add(
        "--task",
        choices=["classify", "regress", "anomaly"],
        help="default: what the target suggests",
    )
    _add_columns(parser, "--keep", "use a column though it looks like an ID")
    _add_columns(parser, "--categorical", "take a column for categories, whatever it holds")
    _add_columns(parser, "--text", "take a column for free text")
    add("--quiet", dest="verbose", action="store_false", help="show no progress")
    add = parser.add_argument_group("the score").add_argument
    add(
        "--metric",
        metavar="NAME",
        help="accuracy, balanced_accuracy, f1, roc_auc, average_precision, log_loss, r2 or mae",
    )
    add("--group", metavar="COL", help="hold out whole groups; the column is no feature")
    add("--time", metavar="COL", help="hold out the latest rows")
    add("--test", metavar="FILE", help="score on this file, and hold out no rows")
    add = parser.add_argument_group("the model").add_argument
    add("--kernel", help="rbf, laplace, linear, poly, sigmoid or tanimoto (default: by the data)")
    add(
        "--hard", action="store_true", help="the exact hard margin; linear unless --kernel is given"
    )
    add("-C", "--C", "--cost", dest="C", type=float, help="the cost of an error (default: 1)")
    add("--gamma", type=gamma, help="a number, scale (the default) or auto")
    add("--cell-size", metavar="ROWS", type=int, help="fit an SVM in each cell of so many rows")
    add("--degree", type=int, help="of the poly kernel (default: 3)")
    add("--coef0", type=float, help="of the poly and sigmoid kernels (default: 0)")
    add(
        "--epsilon",
        type=float,
        help="the tube's half width, in standard deviations (default: 0.1, or 0.02 if tuned)",
    )
    add("--nu", type=float, help="the share of rows to flag as anomalies (default: 0.05)")
    add("--class-weight", metavar="WEIGHTS", type=_weights, help="balanced, or such as yes=5,no=1")
    add("--probability", "--probabilities", action="store_true", help="calibrate probabilities")
    add(
        "--no-scale",
        dest="scale",
        action="store_false",
        help="leave features and target as they are",
    )
    add("--seed", type=int, help="for the held-out rows and the folds (default: 0)")
    add("--max-time", metavar="SECONDS", type=float, help="end in about this long, with a model")
    _add_jobs(parser)
    _add_reading(parser)
    parser.epilog = "Exit codes: 0 fitted, 2 bad input; with --hard, 1 not separable, 3 undecided."


def _weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {label.strip(): float(weight) for label, weight in pairs}
    except ValueError:
        raise ArgumentTypeError("give balanced, or LABEL=WEIGHT pairs joined by commas") from None


def _add_predict(parser: ArgumentParser) -> None:
    _add_inspect(parser)
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help=FILE_HELP)
    add("-o", "--output", metavar="OUT.csv", help="default: standard output")
    add("--probability", "--probabilities", action="store_true", help="add a column for each class")
    add("--distance", "--distances", action="store_true", help="add the distance from the boundary")
    add("--explain", action="store_true", help="add each column's contribution to the score")
    _add_columns(parser, "--copy", "copy a column of the file, such as an ID")
    add("--target", metavar="COL", help="the column to score by (default: as in training)")
    add("--raw", action="store_true", help="write text as it is, even if it looks like a formula")
    add("--index-base", type=int, choices=[0, 1], help="a LIBSVM file's index for the first column")
    _add_jobs(parser)
    _add_reading(parser)


def _add_inspect(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a widemargin, LIBSVM or LIBLINEAR model file"
    )


def _add_export(parser: ArgumentParser) -> None:
    _add_inspect(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="OUT.onnx", required=True, help="the file to write")
    add("--format", choices=EXPORT_FORMATS, help="default: as the output's name ends")


def _add_separable(parser: ArgumentParser) -> None:
    _add_data(parser)
    add = parser.add_argument
    add(
        "--scale",
        choices=["none", "standard"],
        default="none",
        help="measure in the file's own units (the default) or in standard deviations",
    )
    add("--prove", action="store_true", help="confirm the verdict in exact arithmetic")
    add("--max-time", metavar="SECONDS", type=float, help="stop the solve after about this long")
    _add_plot(parser)
    _add_reading(parser)
    parser.epilog = "Exit codes: 0 separable, 1 not separable, 2 bad input, 3 undecided."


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
    _add_plot(parser)


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help=FILE_HELP)
    parser.add_argument("--target", metavar="COL", help="the column to predict (default: the last)")
    _add_columns(parser, "--drop", "leave a column out")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="work on this Dask cluster")


def _add_columns(parser: ArgumentParser, flag: str, purpose: str) -> None:
    parser.add_argument(
        flag, metavar="COL", action="append", default=[], help=f"{purpose}; repeatable"
    )


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "the file", "Each of these is detected unless given."
    ).add_argument
    add("--header", action=BooleanOptionalAction, help="whether there is a header")
    add("--separator", metavar="MARK", help="between cells: a sign, tab, or space for any run")
    add("--missing", metavar="TEXT", action="append", help="also means missing; repeatable")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--day-first", action=BooleanOptionalAction, help="whether 01/02/2024 is in February")
    add("--encoding", metavar="NAME", help="such as utf-8 or cp949")
    add("--sheet", metavar="NAME", help="of a workbook")


def _add_jobs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", dest="n_jobs", metavar="N", type=int, help="threads (default: all)"
    )


def _add_plot(parser: ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="OUT.png", help="draw a picture (PNG, SVG or PDF)")
