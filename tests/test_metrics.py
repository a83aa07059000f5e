import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import afford_lib as al
from afford_lib import metrics
from afford_lib.evaluation.scoring import score_map

Y, X = np.mgrid[:224, :224]


def blob(cx, cy, s):
    return np.exp(-((X - cx) ** 2 + (Y - cy) ** 2) / (2 * s**2))


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        (blob(100, 120, 40), (0.77937, 0.47518, 1.94313)),
        ((X >= 60) & (X < 140) & (Y >= 60) & (Y < 140), (4.26033, 0.53757, 1.68601)),
    ],
)
def test_locate_reference_values(prediction, expected):
    found = [f(prediction, blob(120, 110, 20)) for f in (metrics.kld, metrics.sim, metrics.nss)]
    assert found == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("level", [0.0, 0.3])
def test_a_constant_map_is_uniform_and_misses(level):
    truth = np.array([[1.0, 0], [0, 0]])
    flat = np.full((2, 2), level)
    assert metrics.kld(flat, truth) == pytest.approx(np.log(4))
    assert (metrics.sim(flat, truth), metrics.nss(flat, truth)) == pytest.approx((0.25, 0))
    assert metrics.hit(flat, truth) == 0


@given(*[arrays(float, (4, 5), elements=st.integers(0, 9).map(float))] * 2)
def test_bounds_and_scale_invariance(prediction, truth):
    assert metrics.kld(prediction, truth) > -1e-9
    assert 0 <= metrics.sim(prediction, truth) <= 1 + 1e-9
    assert metrics.kld(7 * prediction, truth) == pytest.approx(
        metrics.kld(prediction, truth), abs=1e-6
    )


def test_shapes_must_match():
    with pytest.raises(al.InputError, match="shapes differ"):
        metrics.kld(np.ones((2, 3)), np.ones((3, 2)))


def test_coverage_counts_regions_and_skips_specks():
    truth, foreground = np.zeros((2, 100, 100), bool)
    truth[:10, :10] = truth[50:60, 50:60] = truth[90, 90] = True
    foreground[:5, :10] = foreground[50:54, 50:60] = True
    assert metrics.coverage(foreground, truth) == 0.5
    expected = {"iou": 90 / 201, "precision": 1, "recall": 90 / 201}
    assert metrics.overlap(foreground, truth) == pytest.approx(expected)


def test_an_empty_truth_counts_only_towards_absent_accuracy():
    zeros = np.zeros((9, 9), np.float32)
    assert score_map(zeros, zeros) == {"found": False, "absent_accuracy": 1}
    missed = score_map(zeros, np.eye(9, dtype=np.float32))
    assert (missed["false_not_found"], missed["hit"], missed["nss"]) == (1, 0, 0)


def test_part_scores():
    truth = np.array([[1, 1, 1, 1, 0, 0]], bool)
    masks = [truth, np.array([[0, 0, 0, 1, 1, 1]], bool)]
    expected = {"giou": (1 + 1 / 6) / 2, "ciou": 5 / 10, "p50": 0.5}
    assert metrics.part_scores(masks, [truth, truth]) == pytest.approx(expected)
    rows = pd.DataFrame({"photo": [0, 1], "ciou": [1, 1 / 6], "union": [4, 6]})
    assert al.summarize(rows).at["ciou", "mean"] == pytest.approx(0.5)
