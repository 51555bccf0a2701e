import io

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from diagnostics.planted import planted, products, with_mcem
from traces import fake_trace

from pymc_lowrank import diagnostics


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(collection):
    """Render an ArviZ collection, and return its axes."""
    assert isinstance(collection, az.PlotCollection)
    collection.viz["figure"].item().savefig(io.BytesIO(), dpi=30)
    return collection.viz["plot"].values


def test_the_spectrum_shows_live_components_above_the_threshold():
    (ax,) = drawn(diagnostics.plot_spectrum(planted(draws=20)[0], ci_prob=0.5, ci_kind="hdi"))
    live, dead, threshold = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(live, [60, 40, 25], rtol=0.05)
    assert dead.max() < threshold[0] == pytest.approx(1.5 * 1200**0.25, rel=0.02)
    assert "50% HDI" in ax.get_legend().get_texts()[0].get_text()


def test_the_rank_plot_draws_on_given_axes():
    ax = plt.subplots()[1]
    assert drawn(diagnostics.plot_rank(planted(draws=5)[0], ax=ax))[0] is ax
    assert [(bar.get_center()[0], bar.get_height()) for bar in ax.patches] == [(3, 1)]
    with pytest.raises(ValueError, match="2 panel"):
        diagnostics.plot_gram(planted(draws=5)[0], ax=ax)


def test_the_gram_plot_of_orthonormal_factors_is_the_identity():
    for ax in drawn(diagnostics.plot_gram(planted(rotate=False, spread=0, draws=3)[0])):
        np.testing.assert_allclose(ax.images[0].get_array(), np.eye(3), atol=1e-9)


def test_the_mcem_plot_shows_each_chains_path_or_says_why_not():
    idata, *_ = planted(draws=30)
    with pytest.raises(ValueError, match="did not use Monte Carlo EM"):
        diagnostics.plot_mcem(idata)
    axes = drawn(diagnostics.plot_mcem(with_mcem(idata)))
    assert [ax.get_title() for ax in axes] == ["sigma", "a"]
    paths = [line.get_ydata() for line in axes[0].lines]
    np.testing.assert_allclose(paths, idata["warmup_sample_stats"]["mcem_sigma"])
    del idata["warmup_sample_stats"]
    with pytest.raises(ValueError, match="discard_tuned_samples"):
        diagnostics.plot_mcem(idata)


@pytest.mark.parametrize(("noise", "inside"), [(1, True), (1.5, False)])
def test_the_calibration_plot_rejects_uniformity_only_if_it_should(noise, inside):
    idata, *_ = planted(draws=5, spread=0)
    truth = products(idata)[0, 0]
    test = truth + noise * np.random.default_rng(5).normal(size=truth.shape)
    idata["posterior"].coords.update({"row": range(40), "col": range(30)})
    for ax in drawn(diagnostics.plot_calibration(idata, test)):
        p_value = float(ax.texts[0].get_text().removeprefix("p=").partition("(")[0])
        assert (p_value > 0.01) == inside


def test_a_second_calibration_plot_on_shared_axes_does_not_cut_off_the_first():
    idata, *_ = planted(draws=5, spread=0)
    idata["posterior"].coords.update({"row": range(40), "col": range(30)})
    noise, (_, axes) = (
        np.random.default_rng(5).normal(size=(40, 30)),
        plt.subplots(2, 2, sharey=True),
    )
    for pair, size in zip(axes, (30, 1), strict=True):
        diagnostics.plot_calibration(idata, products(idata)[0, 0] + size * noise, ax=pair)
    assert max(np.abs(ax.dataLim.intervaly).max() for ax in axes.flat) < axes[0, 0].get_ylim()[1]


def test_heat_maps_show_the_cells_asked_for_with_labels_as_plain_text():
    observed = np.ones((40, 30), bool)
    observed[7, 2] = False
    idata, *_ = planted(draws=10, observed=observed)
    names = [r"$\nope$", *(f"c{j}" for j in range(1, 30))]
    idata["posterior"].coords["col"] = names
    axes = drawn(diagnostics.plot_completion(idata, ["r7", "r1"], ["c2", names[0]]))
    seen, mean, sd = (ax.images[0].get_array() for ax in axes)
    block = products(idata)[..., [7, 1], :][..., [2, 0]]
    assert seen.mask.tolist() == [[True, False], [False, False]]
    np.testing.assert_allclose(mean, block.mean(axis=(0, 1)))
    np.testing.assert_allclose(sd, block.std(axis=(0, 1)))
    assert [text.get_text() for text in axes[1].get_xticklabels()] == ["c2", names[0]]


def test_a_large_matrix_is_shown_in_part_and_says_so():
    axes = drawn(diagnostics.plot_completion(fake_trace(shape=(80, 9))[0], max_size=30))
    assert axes[1].images[0].get_array().shape == (30, 9)
    assert axes[0].get_ylabel() == "30 of 80 rows"


def test_arviz_plots_the_invariants_as_they_are():
    tree = diagnostics.invariants(planted(draws=20)[0], cells=2)
    assert set(az.plot_trace(tree).viz["trace"]) == set(tree["posterior"])
