"""What the commands share in taking their arguments."""

import glob
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from pathlib import Path

from widemargin.files.atomic import check_not_input, check_writable
from widemargin.files.parquet_set import find_files, is_parquet, is_set
from widemargin.files.table import Reading
from widemargin.runtime.errors import import_extra

CONNECT_SECONDS = 10  # seconds for a scheduler to answer


def reading_of(arguments: Namespace) -> Reading:
    names = {field.name for field in fields(Reading)} & set(vars(arguments))
    return Reading(**{name: getattr(arguments, name) for name in names})


def cluster(address: str | None) -> AbstractContextManager[object]:
    if address is None:
        return nullcontext()
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
        client.wait_for_workers(1, timeout=3 * CONNECT_SECONDS)
    except OSError as error:
        raise ValueError(
            f"There is no Dask scheduler with workers at {address}: {error}"
        ) from error
    return client  # type: ignore[no-any-return]


def check_outputs(outputs: list[str | None], data: list[str], *others: str) -> None:
    """Before the work starts, so that none is wasted and no input is lost."""
    for name in data if len(data) > 1 else ():
        if not (Path(name).is_dir() or glob.has_magic(name) or is_parquet(Path(name))):
            raise ValueError(_on_extra_words(data, name))
    inputs, taken = [*(find_files(data) if is_set(data) else data), *others], set()
    check_not_input("-", inputs)
    for name in filter(None, outputs):
        check_writable(name)
        check_not_input(Path(name), inputs)
        if (path := Path(name).resolve()) in taken and not path.is_char_device():
            raise ValueError(f"Writing {name} would overwrite another output.")
        taken.add(path)


def _on_extra_words(words: list[str], odd: str) -> str:
    if flag := next((word for word in words if word.startswith("-") and word != "-"), None):
        return f"There is no option {flag}. --help lists the options."
    return (
        f"Several files were named, but only Parquet files can be combined, and {odd} is not one. "
        "To name an output, use -o."
    )
