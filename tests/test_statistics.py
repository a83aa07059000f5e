"""Intervals, and their coverage by seeded simulation."""

import numpy as np
import pandas as pd
import pytest

import afford_lib as al

TRIALS = 150  # so a true 95% gives 0.91 or more, nearly always


def table(photos=None, **measures):
    count = len(next(iter(measures.values())))
    photos = range(count) if photos is None else photos
    return pd.DataFrame({"sample": range(count), "photo": photos, **measures})


def bounds(summary, measure):
    return summary.loc[measure, ["low", "high"]].tolist()


def coverage(draw, measure, truth):
    rng = np.random.default_rng(0)
    intervals = np.array([bounds(draw(rng), measure) for _ in range(TRIALS)])
    return np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))


@pytest.mark.parametrize("chance", [0.03, 0.5, 0.95])
def test_shares_are_covered_near_0_and_1_too(chance):
    def draw(rng):
        by_photo = rng.beta(3 * chance, 3 * (1 - chance), 12).repeat(2)
        return al.summarize(table(np.arange(24) // 2, hit=rng.random(24) < by_photo))

    assert coverage(draw, "hit", chance) >= 0.91


@pytest.mark.parametrize("seed_spread", [0, 0.2, 1])
def test_the_spread_over_seeds_is_covered(seed_spread):
    def draw(rng):
        photos = rng.normal(size=30)
        seeds = [photos + rng.normal(0, seed_spread) + rng.normal(0, 0.3, 30) for _ in range(3)]
        return al.summarize(pd.concat(table(nss=values) for values in seeds))

    assert coverage(draw, "nss", 0) >= 0.91


def test_rare_paired_differences_are_covered():
    def draw(rng):
        return al.compare(table(hit=np.ones(25)), table(hit=rng.random(25) > 0.05))

    assert coverage(draw, "hit", 0.05) >= 0.91


def test_known_values():
    assert bounds(al.summarize(table(hit=[1] * 23)), "hit") == pytest.approx([0.852, 1], abs=1e-3)
    seeds = pd.concat(table(nss=mean + np.linspace(-0.1, 0.1, 40)) for mean in (0.76, -0.8, -0.74))
    for summary in (al.summarize(seeds), al.compare(seeds, table(nss=np.zeros(40)))):
        assert bounds(summary, "nss") == pytest.approx([-2.455, 1.935], abs=0.01)
    assert al.results_table({"a": seeds}, ["nss"]).at["a", "nss"].startswith("−0.26 (−2.4")


def test_samples_of_one_photo_count_as_one():
    values = np.random.default_rng(0).normal(size=20)
    once = bounds(al.summarize(table(kld=values)), "kld")
    repeated = al.summarize(table(np.repeat(range(20), 9), kld=values.repeat(9)))
    assert bounds(repeated, "kld") == pytest.approx(once)
    assert np.ptp(once) == pytest.approx(2 * 2.093 * values.std(ddof=1) / 20**0.5, rel=1e-3)


def test_a_paired_interval_sees_a_small_steady_gain():
    values = np.random.default_rng(0).normal(size=20)
    row = al.compare(table(kld=values - 0.01)[::-1], table(kld=values)).loc["kld"]
    assert row["clear"] and row["mean"] == pytest.approx(-0.01)
    with pytest.raises(al.InputError, match="same samples"):
        al.compare(table(kld=values)[1:], table(kld=values))
