"""What a reader of a report sees, in a real browser."""

import itertools
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

import daskem
from daskem import (
    BayesianGaussianMixture,
    GaussianMixture,
    Mixture,
    SoftKMeans,
    families,
    plots,
)
from tests.cli.running import run
from tests.helpers import STORED
from tests.plots.tables import CHURN, EXAMPLES, FAITHFUL, WITH_OUTLIER, churn_family

pytestmark = pytest.mark.slow

REFERENCE = Path(__file__).parents[1] / "reference"
HOSTILE = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "$\\frac$_&amp;</svg>"]
BOXES = "all => all.map(each => each.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Opens the report of a model, or else the file r.html. It may run and request nothing."""
    monkeypatch.chdir(tmp_path)
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))

    def show(model=None, X=None, **options):
        if model is not None:
            plots.report(model, "r.html", X, **options)
        page.goto((tmp_path / "r.html").as_uri())
        assert not page.locator("script, a, img").count()
        assert "http" not in re.sub(r'"data:[^"]*"', "", Path("r.html").read_text())
        return page

    yield show
    page.close()
    assert not trouble


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def text(page, selector):
    return " ".join(texts(page, selector))


def numbers(line):
    return [float(x.replace(",", "")) for x in re.findall(r"-?\d[\d,]*\.?\d*", line)]


def assert_fits_every_screen(page):
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    for width in (1200, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        overflows = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
        assert page.locator(".card, .scroll, h3, .axis").evaluate_all(overflows) == 0


def test_a_collapse_comes_first_and_convergence_last(show):
    WITH_OUTLIER.to_csv("rows.csv", index=False)
    warning = run("fit rows.csv -k 3 --seed 0 --out m.npz --quiet").stderr
    run("report m.npz rows.csv --out r.html")
    page = show()
    first = page.locator(".verdict").first
    assert "collapsed" in warning
    assert texts(first, "li") == [warning.removeprefix("warning: ").strip()]
    assert first.get_attribute("class") == "verdict warning"
    assert "converged" not in text(page, "#findings")
    order = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert (order[:2], order[-1]) == (["findings", "clusters"], "convergence")
    assert texts(page, "#pictures .note")[0] == "Without 1 far row; component 2 lies outside."
    assert texts(page, "#pictures .axis.x")[0] == "eruptions →"
    assert texts(page, ".cluster:has(.caution) h3") == ["Cluster 2"]


def test_an_older_file_is_not_taken_for_a_sound_fit(show):
    page = show(daskem.load(STORED / "v2" / "searched.npz"))
    assert "holds no findings" in text(page, ".verdict.unknown")
    assert not page.locator(".verdict.good").count()


def test_sizes_spreads_and_firmness_are_the_models(show):
    model = GaussianMixture(3, random_state=0).fit(FAITHFUL)
    page = show(model, FAITHFUL)
    assert "3 was given" in text(page, "#count")
    resp = model.predict_proba(FAITHFUL)
    is_firm, labels = resp.max(axis=1) >= 0.9, resp.argmax(axis=1)
    share, _, entropy, *_ = numbers(text(page, "#certainty"))
    assert share == pytest.approx(100 * is_firm.mean(), abs=0.5)
    assert entropy == pytest.approx(model.entropy(FAITHFUL), abs=0.005)
    sizes = [numbers(line)[1] for line in texts(page, ".size")]
    np.testing.assert_allclose(sizes, resp.sum(axis=0), atol=0.5)
    firm = [numbers(line)[0] for line in texts(page, ".firmness")]
    np.testing.assert_allclose(
        firm, [100 * is_firm[labels == k].mean() for k in range(3)], atol=0.5
    )
    shown = list(map(numbers, texts(page, ".chart:has-text('waiting') td:last-child")))
    expected = np.column_stack([model.means_[:, 1], np.sqrt(model.covariances_[:, 1, 1])])
    np.testing.assert_allclose(shown, expected, atol=0.05)


def test_without_data_firmness_is_simulated_and_overlap_is_a_warning(show):
    model = GaussianMixture(2)
    model.weights_, model.means_ = np.array([0.5, 0.5]), np.array([[-0.5], [0.5]])
    model.covariances_ = model.precisions_cholesky_ = np.ones((2, 1, 1))
    page = show(model)
    assert "simulated" in text(page, "#certainty")
    expected = stats.norm.sf(np.log(9), [-0.5, 0.5]).sum()  # the log-odds are x itself
    assert numbers(text(page, "#certainty"))[1] == pytest.approx(100 * expected, abs=1.5)
    assert texts(page, ".verdict h2") == [
        "The model has no fit of its own",
        "The clusters overlap heavily",
    ]


def test_a_bayesian_fit_says_how_many_components_it_uses(show):
    page = show(BayesianGaussianMixture(8, random_state=0).fit(FAITHFUL))
    assert "uses 2 of its 8" in text(page, "#count")
    assert "2 of 8 components in use" in text(page, "header")
    assert page.locator(".cluster").count() == 2


def test_each_levels_share_is_given_and_the_telling_columns_come_first(show):
    model = Mixture(churn_family(), 3, random_state=0).fit(CHURN)
    page = show(model, CHURN)
    assert texts(page, ".chart h3") == ["spend", "churn", "noise"]
    shares = texts(page, ".chart:has-text('churn') .shares")
    assert sorted(shares) == ["no: 55% yes: 45%", "no: 91% yes: 9%", "no: 98% yes: 2%"]
    assert "churn is “yes” in 45%, against 19% overall" in texts(page, ".cluster li")
    widths = [box["width"] for box in page.locator(".bar .level1").evaluate_all(BOXES)]
    np.testing.assert_allclose(np.sort(widths) / max(widths), [2 / 45, 9 / 45, 1], atol=0.01)


def test_a_search_has_a_line_for_each_structure_and_is_old_after_an_update(show):
    CHURN.to_csv("rows.csv", index=False)
    choices = "--family gaussian --family categorical:churn --covariance full,diag"
    run(f"select rows.csv -k 2-4 {choices} --seed 0 --out m.npz")
    run("report m.npz --out r.html")
    page = show()
    assert texts(page, "#search .legend li") == ["covariance='full'", "covariance='diag'"]
    paths = page.locator("#search path[clip-path][style*='stroke-linecap']")
    lines = [
        numbers(d)[::2] for d in paths.evaluate_all("all => all.map(x => x.getAttribute('d'))")
    ]
    assert [(len(x), x == sorted(set(x))) for x in lines] == [(3, True)] * 2
    winner = texts(page, "#search td")[2]
    assert f"3 ({winner}) was chosen by BIC, from 2 to 4" in text(page, "#count")
    assert " old" not in text(page, "body")
    run("update m.npz rows.csv --out new.npz")
    run("report new.npz --out r.html")
    page = show()
    assert "old BIC" in texts(page, "#search th")
    assert "old scores" in text(page, "#search .note").lower()
    assert "search is old" in text(page, "#count")


def test_a_weighted_fit_is_shown_against_weighted_rows_or_says_that_it_is_not(show):
    counts = pd.read_csv(EXAMPLES / "death_notices.csv")
    counts.to_csv("rows.csv", index=False)
    run("fit rows.csv -k 1 --family poisson --weights days --out m.npz")
    run("report m.npz rows.csv --out r.html")
    page = show()
    assert "counts by its weight" in text(page, "#pictures")
    assert "had weights, in the column 'days'" in text(page, "body")
    assert not page.locator(".verdict.warning").count()
    (data,) = page.locator("#pictures path[style*='opacity: 0.4']").evaluate_all(BOXES)
    bars = page.locator("#pictures path[style*='fill: #1f77b4']").evaluate_all(BOXES)
    tallest = stats.poisson.pmf(2, np.average(counts.deaths, weights=counts.days))
    expected = counts.days.max() / counts.days.sum() / tallest
    assert data["height"] / max(bar["height"] for bar in bars) == pytest.approx(expected, abs=0.02)
    page = show(daskem.load("m.npz"), counts[["deaths"]])
    assert "fitted with the weights in 'days'" in text(page, ".verdict.warning")


def test_forty_components_and_sixty_long_names_stay_readable(show):
    names = [f"{'quarterly_customer_survey_' * 3}item_{j}_rolling_mean" for j in range(60)]
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(40, 60))
    table = pd.DataFrame(centres.repeat(12, axis=0) + rng.normal(size=(480, 60)), columns=names)
    model = GaussianMixture(40, covariance_type="diag", means_init=centres).fit(table)
    page = show(model, table)
    assert sorted(texts(page, ".chart h3")) == sorted(names)
    assert page.locator(".cluster").count() == 40
    assert_fits_every_screen(page)
    hides_lines = "all => all.filter(each => each.scrollHeight > each.clientHeight + 1).length"
    assert page.locator(".scroll").evaluate_all(hides_lines) == page.locator(".hint").count() == 1
    # The numbers at the centres are outlines, each with a halo in the colour of the background.
    halos = page.locator("#pictures svg").first.locator("path[style*='stroke: var(--card)']")
    boxes = halos.evaluate_all(BOXES)
    assert len(boxes) + numbers(texts(page, "#pictures .note")[0])[0] == 40
    for a, b in itertools.combinations(boxes, 2):
        overlaps = a["left"] < b["right"] and b["left"] < a["right"]
        assert not (overlaps and a["top"] < b["bottom"] and b["top"] < a["bottom"])
    page.set_content(model._repr_html_())
    is_cut = "all => all.some(each => each.scrollWidth > each.clientWidth + 1)"
    assert not page.locator("th").evaluate_all(is_cut)


@pytest.mark.parametrize("names", [["噴火の継続時間", "待ち時間", "解約"], HOSTILE])
def test_names_are_text_that_the_browser_draws(names, show):
    table = CHURN.set_axis(names, axis=1)
    table[names[2]] = np.where(CHURN.churn == "yes", names[0], names[1])
    model = Mixture(churn_family(), 3, random_state=0).fit(table)
    with warnings.catch_warnings(action="error"):  # such as Matplotlib's of a missing glyph
        page = show(model, table, title=names[0])
    assert texts(page, "h1") == [names[0]]
    assert sorted(texts(page, ".chart h3")) == sorted(names)
    assert texts(page, "#pictures .axis")[:2] == [f"↑ {names[1]}", f"{names[0]} →"]
    assert all(name in text(page, ".chart:has(.shares)") for name in names)
    assert_fits_every_screen(page)


def test_text_and_plots_follow_the_colour_scheme(show):
    page = show(GaussianMixture(2, random_state=0).fit(FAITHFUL), FAITHFUL)
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        card, ink, tick = (
            np.mean(numbers(page.locator(part).first.evaluate(f"x => getComputedStyle(x).{key}")))
            for part, key in ((".card", "backgroundColor"), ("h3", "color"), ("svg text", "fill"))
        )
        assert sign * (card - ink) > 180
        assert tick == ink


def test_drift_is_named_at_the_top(show):
    model = GaussianMixture(2, random_state=0).fit(FAITHFUL)
    assert "shows no drift" in text(show(model, FAITHFUL), ".verdict.good")
    later = FAITHFUL.assign(waiting=FAITHFUL.waiting + 8)
    page = show(model, later)
    assert texts(page, ".verdict.warning li") == model.drift(later).reasons
    assert texts(page, "#drift td")[:5:4] == ["waiting", "yes"]


def test_regressions_of_groups_have_equations_and_count_groups(show):
    table = pd.read_csv(REFERENCE / "betablocker_centres.csv")
    family = families.Regression("Deaths", ["Treated"], "binomial", trials_column="Total")
    model = Mixture(family, 3, groups="Center", random_state=0).fit(table)
    page = show(model, table)
    equations = [
        numbers(line.replace("− ", "-").replace("−", "-")) for line in texts(page, "li:has(b)")
    ]
    expected = np.column_stack([model.params_.intercepts, model.params_.coefficients])
    np.testing.assert_allclose(equations, expected, rtol=0.005)
    sizes = [numbers(line)[1] for line in texts(page, ".size")]
    np.testing.assert_allclose(sizes, 22 * model.weights_, atol=0.5)
    assert "given groups" in text(page, "#certainty")
    assert texts(page, ".verdict.unknown h2") == ["Drift was not tested"]
    assert_fits_every_screen(page)


def test_censored_times_have_medians_and_survival_curves(show):
    table = pd.read_csv(EXAMPLES / "lung.csv")
    model = Mixture(families.Censored(families.Weibull(), "time", "died"), 1).fit(table)
    page = show(model, table)
    weibull = stats.weibull_min(model.params_.shapes[0, 0], scale=model.params_.scales[0, 0])
    shown = numbers(text(page, ".cluster li"))
    np.testing.assert_allclose(shown, weibull.ppf([0.5, 0.25, 0.75]), atol=0.51)
    assert texts(page, "#pictures .legend li") == ["data", "0", "mixture"]


def test_covariates_are_described_and_are_not_simulated_away(show):
    table = FAITHFUL.assign(day=np.where(FAITHFUL.waiting % 3 == 0, "rain", "sun"))
    page = show(Mixture(families.Gaussian(), 2, covariates=["day"], random_state=0).fit(table))
    assert "depends on its covariates" in text(page, "#clusters")
    assert "give the report some data" in text(page, "#certainty")
    assert "covariate" in text(page, ".chart:has-text('rain')")
    assert "day[sun]" in texts(page, ".coefficients td")


def test_k_means_claims_no_probabilities(show):
    page = show(SoftKMeans(2, random_state=0).fit(FAITHFUL), FAITHFUL)
    assert "not a probability" in text(page, "#certainty")
    hard = SoftKMeans(3, beta=0, random_state=0).fit(FAITHFUL)
    distances = np.sort(
        np.linalg.norm(FAITHFUL.to_numpy()[:, None] - hard.cluster_centers_, axis=2)
    )
    expected = 100 * np.mean(distances[:, 1] >= 1.5 * distances[:, 0])
    assert numbers(text(show(hard, FAITHFUL), "#certainty"))[0] == pytest.approx(expected, abs=0.5)
