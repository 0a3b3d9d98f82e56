"""What the commands share in taking their arguments."""

import glob
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from pathlib import Path

from widemargin.files.atomic import check_writable
from widemargin.files.parquet_set import find_files, is_set
from widemargin.files.reader import PARQUET_SIGNATURE, Reading
from widemargin.runtime.extras import import_extra

PATIENCE = 10  # seconds for a scheduler to answer


def reading_of(arguments: Namespace) -> Reading:
    return Reading(**{field.name: getattr(arguments, field.name) for field in fields(Reading)})


def cluster(address: str | None) -> AbstractContextManager[object]:
    if address is None:
        return nullcontext()
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=PATIENCE)
        client.wait_for_workers(1, timeout=3 * PATIENCE)
    except OSError as error:
        raise ValueError(
            f"There is no Dask scheduler with workers at {address}: {error}"
        ) from error
    return client  # type: ignore[no-any-return]


def check_outputs(outputs: list[str | None], data: list[str], *others: str) -> None:
    """Before the work starts, so that none is wasted and no input is lost."""
    taken = {Path(name).resolve() for name in (*data, *others)}
    for name in data if len(data) > 1 else ():
        if not (Path(name).is_dir() or glob.has_magic(name) or _is_parquet(Path(name))):
            raise ValueError(_on_extra_words(data, name))
    if is_set(data):
        taken |= {file.resolve() for file in find_files(data)}
    for name in filter(None, outputs):
        check_writable(name)
        if (path := Path(name).resolve()) in taken and not path.is_char_device():
            raise ValueError(f"Writing {name} would overwrite an input file, or another output.")
        taken.add(path)


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(PARQUET_SIGNATURE.match(stream.read(8)))


def _on_extra_words(words: list[str], odd: str) -> str:
    if flag := next((word for word in words if word.startswith("-") and word != "-"), None):
        return f"There is no option {flag}. --help lists the options."
    return (
        f"Several files were named, but only Parquet files can be combined, and {odd} is not one. "
        "To name an output, use -o."
    )
