"""`widemargin predict`: stream a file through a saved model."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import polars as pl

from widemargin.cli.inputs import check_outputs, reading_of
from widemargin.cli.inspect import print_json
from widemargin.data.rows import Rows
from widemargin.files.atomic import descriptor_of, replacing
from widemargin.files.delimited import write_rows
from widemargin.files.parquet_set import Part, find_parts, is_set
from widemargin.files.reader import read_batches
from widemargin.runtime.arrays import Array
from widemargin.runtime.errors import listed
from widemargin.runtime.threads import thread_count
from widemargin.tables.audit import Audit
from widemargin.tables.loading import as_table_model, read_model
from widemargin.tables.model import TableModel
from widemargin.tables.target import labelled

MOST_EXPLAINED = 5000  # columns


def run(arguments: Namespace) -> int:
    output = arguments.output
    if output and (output == "-" or descriptor_of(output) == 1):
        output = None
    if arguments.json and not output:
        raise ValueError("--json needs -o, since the predictions take up standard output.")
    if output and Path(output).suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise ValueError(f"Predictions are written as CSV, so {output} would not open.")
    check_outputs([output], arguments.files, arguments.model)
    model, reading = as_table_model(read_model(arguments.model)), reading_of(arguments)
    if arguments.probability and (calibration := model.predictor.calibration):
        deciding = replace(calibration, decides=True)  # as `svm-predict -b 1` does
        model = replace(model, predictor=replace(model.predictor, calibration=deciding))
    target = replace(model.target, name=arguments.target or model.target.name)
    audit = Audit(model.schema, model.encoder, target, reading)
    batches = read_batches(arguments.files[0], reading, model.schema.expected)
    if is_set(arguments.files):
        batches = map(Part.read, find_parts(arguments.files))
    with replacing(output) if output else nullcontext(sys.stdout.buffer) as stream:
        for place, batch in enumerate(batches):
            table, rows = labelled(batch), audit.encode(batch)
            if arguments.target:
                table.find_column(arguments.target)
            answers = model.answers(rows, arguments.n_jobs)
            if not model.predictor.finds_outliers:
                audit.compare(batch, answers)
            copies = {name: table.columns[name] for name in map(table.find_column, arguments.copy)}
            columns = _columns(model, rows, answers, arguments)
            if clashes := set(copies) & set(columns):
                raise ValueError(f"Column {clashes.pop()!r} cannot be copied: the output has one.")
            write_rows(stream, copies | columns, has_header=not place, is_raw=arguments.raw)
    metric = "R²" if model.classes is None else "accuracy"
    if arguments.json:
        facts = {"n_rows": audit.n_rows, "metric": metric, "score": audit.score}
        facts |= {"n_scored": audit.n_scored, "n_blank": audit.n_blank}
        print_json(facts | {"n_filled": sum(audit.fills.values()), "notices": audit.notices})
        return 0
    lines = [f"Predicted {audit.n_rows:,} row{'s' * (audit.n_rows > 1)}.", *audit.notices]
    if fills := audit.fills:
        where = listed(list(fills), 5)
        lines.append(
            f"Missing numbers filled with their mean: {sum(fills.values()):,}, in {where}."
        )
    if audit.n_blank:
        lines.append(f"Blank rows skipped, which have no row in the output: {audit.n_blank:,}.")
    if audit.score is not None:
        score = f"R² {audit.score:.4f}" if model.classes is None else f"Accuracy {audit.score:.2%}"
        lines.append(f"{score} on the {audit.n_scored:,} that have a true value.")
    print(*lines, sep="\n", file=sys.stdout if output else sys.stderr)
    return 0


def _columns(
    model: TableModel, rows: Rows, answers: Array, arguments: Namespace
) -> dict[str, pl.Series]:
    spellings, threads = model.target.spellings, thread_count(arguments.n_jobs)
    columns = {
        "prediction": pl.Series(spellings).gather(answers) if spellings else pl.Series(answers)
    }
    if not model.target.name:
        scores = model.anomaly_scores(rows, threads)
        columns = {"anomaly": pl.Series(scores > 0), "score": pl.Series(scores)}
    if arguments.probability:
        shares = model.predictor_for(rows).probabilities(rows, threads).T
        columns |= {
            f"probability_{k}": pl.Series(p) for k, p in zip(spellings, shares, strict=True)
        }
    if arguments.distance:
        distances = model.predictor_for(rows).distances(rows, threads, model.threshold or 0.0)
        columns["distance"] = pl.Series(distances)
    if arguments.explain:
        if len(model.schema.names) > MOST_EXPLAINED:
            raise ValueError(
                f"--explain writes a column for each of the model's, up to {MOST_EXPLAINED:,}. "
                "From Python, explain gives a sparse matrix."
            )
        found = model.contributions(rows, threads)
        columns |= {"score": pl.Series(found.scores), "baseline": pl.Series(found.baselines)}
        parts = zip(found.columns, Rows(found.values).dense().T, strict=True)
        columns |= {f"contribution_{name}": pl.Series(values) for name, values in parts}
    return columns
