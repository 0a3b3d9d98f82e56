"""Free text as tf-idf of words and of character n-grams, which need no tokeniser for any script.

Terms are hashed, so batches need no shared vocabulary, and a model file holds none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.runtime.arrays import Floats, Indices

BUCKETS = 1 << 20  # for the words, and as many again for the n-grams
MAX_TERMS = 200_000  # the commonest of a column
LEAST_ROWS = 2  # that hold a term


def count_terms(texts: pl.Series) -> Any:
    """As CSR. Model files rest on these choices."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    shared = {"n_features": BUCKETS, "alternate_sign": False, "norm": None}
    words = HashingVectorizer(token_pattern=r"\w+", **shared)
    grams = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), **shared)
    distinct = texts.unique().sort()
    counts = sparse.hstack([own.transform(distinct.to_list()) for own in (words, grams)], "csr")
    return sparse.csr_array(counts)[texts.rank("dense").to_numpy() - 1]


def fingerprints(counts: Any) -> Floats:
    """A number for each row, which is equal for equal texts."""
    arrays = counts.data * np.sin(counts.indices), counts.indices, counts.indptr
    return np.asarray(sparse.csr_array(arrays, counts.shape).sum(axis=1))


def document_frequencies(counts: Any) -> Any:
    """For each term, the rows that hold it, as one sparse row."""
    terms, n_rows = np.unique_counts(counts.indices)
    return sparse.csr_array((n_rows, terms, [0, len(terms)]), (1, 2 * BUCKETS))


@dataclass(frozen=True, eq=False)
class TermWeights:
    """Words and n-grams each get half of a row's squared length."""

    terms: Indices
    idf: Floats
    length: float

    @classmethod
    def learn(
        cls, frequencies: Sequence[Any], n_rows: int, most: int, length: float
    ) -> "TermWeights":
        total = sum(frequencies[1:], frequencies[0])
        total = total if total.nnz else sparse.csr_array([[1]])  # a model needs some feature
        kept = np.sort(np.argsort(-total.data, kind="stable")[:most])
        kept = kept[total.data[kept] >= min(LEAST_ROWS, total.data.max(initial=0))]
        idf = 1 + np.log((1 + n_rows) / (1 + total.data[kept]))
        return cls(total.indices[kept].astype(np.intp), idf, length)

    @property
    def width(self) -> int:
        return len(self.terms)

    def encode(self, counts: Any) -> Any:
        X = counts[:, self.terms]
        X.data = (1 + np.log(X.data)) * self.idf[X.indices]
        rows = np.arange(X.shape[0]).repeat(np.diff(X.indptr))
        halves = 2 * rows + (self.terms[X.indices] >= BUCKETS)
        X.data *= self.length / np.sqrt(2 * np.bincount(halves, X.data**2))[halves]
        return X
