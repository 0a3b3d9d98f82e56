"""One record through a table model, beside the equivalent scikit-learn pipeline.

python benchmarks/serving.py FOLDER

Ours is timed from a dict. The pipeline needs a data frame, which is timed apart.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import duration

import widemargin as wm

TABLES = {"titanic.csv": "Survived", "adult.csv.gz": "class", "diamonds.csv.gz": "price"}
TRAINING_ROWS, RECORDS = 20_000, 300


def pipeline_like(model):
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), model.schema.number_names
    texts = OneHotEncoder(handle_unknown="ignore"), [own.name for own in model.schema.texts]
    kind = svm.SVR if model.classes is None else svm.SVC
    return make_pipeline(make_column_transformer(numbers, texts), kind())


def median_time(job, items):
    times = []
    for item in items:
        start, _ = time.perf_counter(), job(item)
        times.append(time.perf_counter() - start)
    return np.median(times)


def first_answer(model, record):
    """The seconds that a new process takes, with an empty compile cache."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := f"{folder}/model")
        script = f"import widemargin; nan = None; widemargin.load({path!r}).predict({record!r})"
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], env={"NUMBA_CACHE_DIR": folder}, check=True)
        return time.perf_counter() - start


def main(folder):
    warnings.simplefilter("ignore")
    print("| Table | Ours | scikit-learn | Ratio | Its data frame | First answer, cold |")
    print("|---|---|---|---|---|---|")
    for name, target in TABLES.items():
        table = pd.read_csv(Path(folder) / name).sample(frac=1, random_state=0)
        new, train = table[:RECORDS].drop(columns=target), table[RECORDS:][:TRAINING_ROWS]
        model = wm.fit_table(train, target, kernel="rbf", drop=list({"Name"} & set(table)))
        peer = pipeline_like(model).fit(train, train[target])
        records = new.to_dict("records")
        ours = median_time(model.predict, records)
        theirs = median_time(peer.predict, [new[row : row + 1] for row in range(RECORDS)])
        framing = median_time(lambda record: pd.DataFrame([record]), records)
        cells = duration(ours), duration(theirs), f"{theirs / ours:.1f}×", duration(framing)
        print(f"| {name} | {' | '.join(cells)} | {duration(first_answer(model, records[0]))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
