"""`widemargin separable`: is there a plane between the two classes, and how wide is its margin?"""

import json
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin.cli.inputs import check_outputs, cluster, reading_of
from widemargin.distributed.chunks import Chunk, Chunks
from widemargin.distributed.dataset import ChunkedDataset, Sample
from widemargin.files.parquet_set import find_parts, is_set
from widemargin.geometry.scaling import ScaleDiagnosis, Scaling, diagnose_scale, standardize
from widemargin.models.margin import MarginResult, Proof
from widemargin.solvers.result import Status
from widemargin.tables.numeric import LabelledRows, as_numbers, read_dataset
from widemargin.tables.sources import Roles
from widemargin.tables.streaming import preview_parts
from widemargin.tables.target import labelled
from widemargin.training.hard_margin import max_margin

EXIT_CODES = {True: 0, False: 1, None: 3}
ROWS_SHOWN = 12


def run(arguments: Namespace) -> int:
    check_outputs([arguments.plot], arguments.files)
    with cluster(arguments.scheduler):
        X, y, data = _open(arguments)
        result = max_margin(X, y, max_time=arguments.max_time)
        proof = result.prove(X, y) if arguments.prove else None
        diagnosis, scaling = diagnose_scale(X), None
        # Standardising rounds, which can part hulls that just touch. So raw rows give the verdict.
        if arguments.scale == "standard" and result.separable:
            Z, standard = standardize(X)
            if (scaled := max_margin(Z, y, max_time=arguments.max_time)).separable:
                result, scaling = scaled, standard
        if isinstance(X, Chunks):
            data = _with_key_rows(data, X, result)
    if arguments.json:
        print(json.dumps(_as_json(data, result, proof, diagnosis, scaling), allow_nan=False))
    else:
        print("\n".join(_as_text(data, result, proof, diagnosis, scaling is not None)))
    if arguments.plot:
        from widemargin.plots.figure import save_figure
        from widemargin.plots.margin import plot_margin

        rows = data.rows.standardised(scaling.centre, scaling.scale) if scaling else data.rows
        save_figure(plot_margin(result.renumbered(data.places), rows, data.labels), arguments.plot)
    return EXIT_CODES[result.separable]


def _open(arguments: Namespace) -> tuple[Any, Any, LabelledRows]:
    """X and y as `max_margin` takes them, and the rows that are in memory."""
    reading, roles = reading_of(arguments), Roles(arguments.target, arguments.drop, "classify")
    if not is_set(arguments.files):
        data = read_dataset(arguments.files[0], roles.target, roles.drop, reading)
        return data.rows, data.labels, data
    seen, tables = preview_parts(parts := find_parts(arguments.files), roles, reading)
    convert = partial(as_numbers, tuple(labelled(seen.features).columns), seen.target, seen.reading)
    rows, labels, _ = convert(seen.batch)
    n_rows = sum(part.length for part in parts)
    return (
        tables.through(convert),
        None,
        LabelledRows(rows, labels, seen.batch.lines, seen.target.name, n_rows),
    )


def _with_key_rows(data: LabelledRows, chunks: Chunks[Chunk], result: MarginResult) -> LabelledRows:
    key_rows = result.key_rows
    if key_rows is None:
        return data
    in_memory = Sample.of(Chunk(data.rows, data.labels), np.arange(len(data.rows)))
    fetched = ChunkedDataset.of(chunks, has_classes=True).fetch(key_rows)
    index, rows, labels, _ = Sample.joined(
        [in_memory._replace(numbers=data.lines), fetched], [0, 0]
    )
    return replace(data, rows=rows, labels=labels, lines=index)


def _key_rows(data: LabelledRows, result: MarginResult) -> dict[str, list[Any]] | None:
    """The support or the witness, with each row's line in the file."""
    witness = result.witness
    rows, weights = (witness.rows, witness.weights) if witness else (result.support, result.weights)
    if rows is None or weights is None:
        return None
    places = data.places(rows)
    columns = {"rows": rows, "lines": data.lines[places], "labels": data.labels[places]}
    return {name: values.tolist() for name, values in (columns | {"weights": weights}).items()}


def _as_json(
    data: LabelledRows,
    result: MarginResult,
    proof: Proof | None,
    diagnosis: ScaleDiagnosis,
    scaling: Scaling | None,
) -> dict[str, Any]:
    plane = result.hyperplane
    if plane and scaling:
        plane = scaling.to_original(plane)
    return {
        "separable": result.separable,
        "status": result.certificate.status,
        "margin": result.margin,
        "width": result.width,
        "bounds": result.bounds,
        "units": "standard" if scaling else "raw",
        "shape": [len(data), data.rows.n_columns],
        "target": data.target,
        "classes": result.classes.tolist(),
        "hyperplane": plane and {"w": plane.w.tolist(), "b": plane.b},
        "support": _key_rows(data, result) if result.separable else None,
        "witness": None if result.separable else _key_rows(data, result),
        "proof": None if proof is None else asdict(proof),
        "scale": {kind: getattr(diagnosis, kind) for kind in ("dominant", "invisible", "constant")},
    }


def _as_text(
    data: LabelledRows,
    result: MarginResult,
    proof: Proof | None,
    diagnosis: ScaleDiagnosis,
    is_standardised: bool,
) -> Iterator[str]:
    negative, positive = result.classes.tolist()
    source = f" in column {data.target!r}" if data.target else ""
    yield (
        f"{len(data):,} rows × {data.rows.n_columns:,} features; "
        f"classes {negative!r} and {positive!r}{source}."
    )
    yield from _verdict(result, "standard deviations" if is_standardised else "raw units")
    if proof is not None:
        yield proof.explanation
    if key_rows := _key_rows(data, result):
        yield from _table(key_rows, "support vectors" if result.separable else "witness rows")
    if diagnosis.findings and not is_standardised:
        yield ""
        yield from diagnosis.findings
        if diagnosis.is_distorted and result.separable:
            yield "Units change the margin but not the verdict. To even them out: --scale standard."


def _verdict(result: MarginResult, units: str) -> Iterator[str]:
    lower, upper = result.bounds
    if result.separable:
        yield f"Separable, with margin {result.margin:.6g} (width {result.width:.6g}) in {units}."
        yield f"The widest margin lies between {lower:.12g} and {upper:.12g}."
    elif result.separable is None:
        yield f"Undecided: if there is a margin, it is at most {upper:.6g} in {units}."
    else:
        yield "Not separable: the witness rows of each class have the same weighted average."
    if result.certificate.status in (Status.STALLED, Status.TIME_LIMIT):
        yield f"The solve stopped short ({result.certificate.status.replace('_', ' ')})."


def _table(key_rows: dict[str, list[Any]], kind: str) -> Iterator[str]:
    entries = sorted(zip(*key_rows.values(), strict=True), key=lambda entry: -round(entry[-1], 9))
    yield f"\n{len(entries):,} {kind}, heaviest first (rows count from 0, lines from 1):"
    yield f"{'row':>8} {'line':>8}  {'weight':<10} class"
    for row, line, label, weight in entries[:ROWS_SHOWN]:
        yield f"{row:>8} {line:>8}  {weight:<10.4g} {label!r}"
    if len(entries) > ROWS_SHOWN:
        yield f"and {len(entries) - ROWS_SHOWN:,} more; --json lists them all."
