import math

import numpy as np
import pytest
from scipy import stats

from spikewright.studies import statistics
from spikewright.studies.tables import TextTable


@pytest.mark.parametrize("seed", range(30))
def test_figures_equal_scipys_with_and_without_ties(seed):
    rng = np.random.default_rng(seed)
    first, second = (rng.normal(0, 2, rng.integers(2, 15)).round(seed % 3 * 3) for _ in range(2))
    second = np.full_like(second, 1) if seed % 5 == 0 else second
    ours, theirs = statistics.mann_whitney(first, second), stats.mannwhitneyu(first, second)
    few = first[:6], second[:5]
    exact = stats.mannwhitneyu(*few, method=stats.PermutationMethod(n_resamples=np.inf))
    assert statistics.mann_whitney(*few)["p"] == pytest.approx(exact.pvalue)
    assert ours["u"] == theirs.statistic
    assert ours["effect"] == pytest.approx(np.sign(first[:, None] - second).mean())
    described, cut = statistics.describe(first), len(first) // 4
    assert described["iqm"] == pytest.approx(np.sort(first)[cut : len(first) - cut].mean())
    assert described["deviation"] == pytest.approx(stats.tstd(first))
    assert described["iqm_low"] <= described["iqm"] <= described["iqm_high"]


def test_values_worked_out_on_paper():
    assert statistics.mann_whitney([4, 5, 6], [1, 2, 3]) == {"u": 9, "p": 2 / 20, "effect": 1}
    assert statistics.mann_whitney([500] * 3, [500] * 4) == {"u": 6, "p": 1, "effect": 0}
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert [statistics.seeds_needed(tests) for tests in (1, 6, 7, 330)] == [4, 5, 6, 9]
    assert statistics.near_best([-100, -104, -106]) == statistics.near_best([100, 96, 94]) == 2
    assert round(statistics.percent_of(4000, 2069)) == 193  # The Q-learning paper's Table 5.
    assert (statistics.percent_of(-80, -100), statistics.percent_of(1, 0)) == (120, None)


def test_scores_at_a_ceiling_get_their_exact_p_at_any_size():
    assert statistics.mann_whitney([500] * 10, [500] * 6 + [1, 2, 3, 4])["p"] == pytest.approx(
        2 * math.comb(10, 4) / math.comb(20, 4)
    )
    assert statistics.mann_whitney([0.1 + 0.2] * 5, [0.3] * 5)["p"] == 1
    apart = statistics.mann_whitney([500] * 31, range(31))
    assert apart["p"] == pytest.approx(2 / math.comb(62, 31), rel=1e-9, abs=0)
    many = [500] * 300, [500] * 296 + [1, 2, 3, 4]
    assert statistics.mann_whitney(*many) == statistics.mann_whitney(*many)
    assert statistics.mann_whitney(*many)["p"] == pytest.approx(0.124, abs=0.015)
    assert statistics.mann_whitney([500] * 120, range(120), tests=300)["p"] * 300 < 0.01


@pytest.mark.parametrize("sizes", [(10, 10), (9, 14), (31, 31)])
def test_untied_scores_get_their_exact_p_too(sizes):
    first, second = (np.random.default_rng(n).normal(n, size=sizes[n]) for n in (0, 1))
    exact = stats.mannwhitneyu(first, second, method="exact").pvalue
    assert statistics.mann_whitney(first, second)["p"] == pytest.approx(exact)


def test_one_score_or_equal_scores_give_no_false_spread():
    assert statistics.describe([3.0])["mean_low"] is statistics.describe([])["mean"] is None
    assert set(statistics.describe([5.0] * 4).values()) == {5, 0}


def test_the_interval_of_a_mean_is_near_the_gaussian_one():
    scores = np.random.default_rng(0).normal(size=400)
    described = statistics.describe(scores)
    width = described["mean_high"] - described["mean_low"]
    assert width == pytest.approx(2 * 1.96 * stats.sem(scores), rel=0.07)


@pytest.mark.parametrize("seeds", [2, 3, 6])
def test_an_interval_covers_the_true_mean_about_as_often_as_it_says(seeds):
    samples = np.random.default_rng(0).normal(size=(400, seeds))
    covered = [low < 0 < high for low, high in (statistics.interval(s, np.mean) for s in samples)]
    assert 0.9 < np.mean(covered) < 0.98


def test_a_label_stays_text_in_markdown_and_latex():
    grid = TextTable("Scores", ["name", "mean"], [["<b>a_b|c</b> \\input{x} 5%", "-1 ± 2"]])
    assert r"| \<b\>a\_b\|c\</b\> \\input{x} 5% | -1 ± 2 |" in grid.markdown()
    assert r"\textbackslash{}input\{x\} 5\% & $-$1 $\pm$ 2 \\" in grid.latex()
