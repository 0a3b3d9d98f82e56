"""What the commands share in taking their arguments."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from widemargin.files.atomic import check_writable
from widemargin.files.reader import Reading


def reading_of(arguments: Namespace) -> Reading:
    return Reading(**{field.name: getattr(arguments, field.name) for field in fields(Reading)})


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Before the work starts, so that none is wasted and no input is lost."""
    taken = {Path(name).resolve() for name in inputs}
    for name in filter(None, outputs):
        check_writable(name)
        if (path := Path(name).resolve()) in taken and not path.is_char_device():
            raise ValueError(f"Writing {name} would overwrite an input file, or another output.")
        taken.add(path)
