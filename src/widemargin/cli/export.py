"""`widemargin export`: a saved model in another program's format."""

import sys
from argparse import Namespace
from pathlib import Path

from widemargin.cli.arguments import EXPORT_FORMATS
from widemargin.cli.inputs import check_outputs
from widemargin.cli.inspect import print_json
from widemargin.export.formats import write_as
from widemargin.files.atomic import descriptor_of
from widemargin.tables.loading import read_model


def run(arguments: Namespace) -> int:
    output = arguments.output
    if (format := arguments.format or Path(output).suffix[1:].lower()) not in EXPORT_FORMATS:
        raise ValueError(f"Name the format with --format: {', '.join(EXPORT_FORMATS)}.")
    check_outputs([output], [arguments.model])
    write_as(output, read_model(arguments.model), format)
    if arguments.json:
        print_json({"output": output, "format": format})
    else:
        print(f"Wrote {output}.", file=sys.stderr if descriptor_of(output) == 1 else sys.stdout)
    return 0
