import pytest

from widemargin import Certificate, Status


@pytest.mark.parametrize(
    ("dual", "summary"),
    [
        (199.9, "optimal (objective within 0.05% of the best possible)"),
        (20, "optimal to the tolerance"),
    ],
)
def test_only_a_small_gap_is_quoted_beside_optimal(dual, summary):
    assert Certificate(Status.OPTIMAL, 200, dual, 1e-3).summary == summary


@pytest.mark.parametrize(
    ("dual", "words"), [(100, "gap is still 50% of the objective"), (200, "still violated by 8.7")]
)
def test_failure_reads_as_failure(dual, words):
    certificate = Certificate(Status.ITERATION_LIMIT, 200, dual, 8.7)
    assert certificate.summary == "not optimal (iteration limit)"
    assert "not optimal" in certificate.shortfall
    assert words in certificate.shortfall
