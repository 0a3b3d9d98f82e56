"""`widemargin fit`: from a raw table to a saved model."""

import sys
from argparse import Namespace
from dataclasses import fields
from typing import Any

from widemargin.cli.inputs import check_outputs, cluster, reading_of
from widemargin.cli.inspect import describe, print_json
from widemargin.files.atomic import check_not_data
from widemargin.files.parquet_set import find_files, find_parts, is_set
from widemargin.files.reader import read_whole
from widemargin.runtime.errors import NotSeparableError, UndecidedError, listed
from widemargin.tables.fitting import fit_batch, fit_parts
from widemargin.tables.options import Options
from widemargin.tables.target import labelled

NOT_SEPARABLE, UNDECIDED = 1, 3
LINES_SHOWN = 10


def run(arguments: Namespace) -> int:
    given: dict[str, Any] = {f.name: getattr(arguments, f.name, None) for f in fields(Options)}
    given = {name: value for name, value in given.items() if value is not None}
    options = Options(**given, reading=reading_of(arguments))
    for name in filter(None, (arguments.output, arguments.report)):
        check_not_data(name)
    tests = [arguments.test] if arguments.test else []
    tests = [*map(str, find_files(tests))] if tests and is_set(tests) else tests
    check_outputs([arguments.output, arguments.report], arguments.files, *tests)
    batch = None if is_set(arguments.files) else read_whole(arguments.files[0], options.reading)
    try:
        with cluster(arguments.scheduler):
            if batch is None:
                model, batch = fit_parts(find_parts(arguments.files), arguments.target, options)
            else:
                model = fit_batch(batch, arguments.target, options)
    except NotSeparableError as error:
        is_text = batch is not None and not labelled(batch).is_typed
        lines = error.witness.rows if batch is None else batch.lines[error.witness.rows]
        unit = "lines" if is_text else "rows"
        shown = listed(lines.tolist(), LINES_SHOWN)
        print(
            f"widemargin: Classes {error.classes[0]!r} and {error.classes[1]!r} are not separable, "
            f"as {unit} {shown} show. Leave out --hard for a soft margin.",
            file=sys.stderr,
        )
        return NOT_SEPARABLE
    except UndecidedError as error:
        print(f"widemargin: {error}", file=sys.stderr)
        return UNDECIDED
    if arguments.output:
        model.save(arguments.output)
    if arguments.report:
        from widemargin.plots.report import write_report

        choices = {"reading": options.reading, "show_cells": arguments.show_cells}
        write_report(model, batch, arguments.report, **choices)
    if arguments.json:
        print_json(describe(model))
    else:
        saved = (
            f"Saved to {arguments.output}." if arguments.output else "Not saved: -o names a file."
        )
        print(model, saved, sep="\n")
    return 0
