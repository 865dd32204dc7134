"""Censored times and masses at zero, from the command line."""

from pathlib import Path

import pytest

import daskem
from daskem import families as f
from tests.cli.running import report_of, run
from tests.families.catalogue import CASES
from tests.families.composite.test_censored import TABLE, mixture

FIT = "fit rows.csv -k 2 --seed 0 --no-search --out model.npz"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("weibull", "--family weibull:time --observed died"),
        ("exponential", "--family exponential --observed died --exclude age,patient"),
        ("lognormal", "--spec model.toml"),
    ],
)
def test_a_censored_fit_is_that_of_python(name, flags):
    TABLE.to_csv("rows.csv", index=False)
    Path("model.toml").write_text('time = { family = "log-normal", observed = "died" }')
    expected = mixture(name).fit(TABLE).log_likelihood_
    assert report_of(f"{FIT} {flags}")["log_likelihood"] == pytest.approx(expected)
    assert "Censored" in run("info model.npz").stdout
    assert report_of("score model.npz rows.csv")["log_likelihood"] == pytest.approx(expected)
    again = report_of(f"fit rows.csv --init model.npz --out again.npz {flags}")
    assert again["log_likelihood"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family gamma:time", "needs weibull, exponential or log-normal"),
        ("--family weibull:time --family gaussian", "as the only family"),
        ("--family weibull:time,age", "Name one column of times"),
    ],
)
def test_observed_needs_one_column_of_times(flags, message):
    TABLE.to_csv("rows.csv", index=False)
    assert message in report_of(f"{FIT} {flags} --observed died", status=2)["error"]


def test_masses_at_zero_go_into_a_product():
    rows = CASES["zero-inflated poisson"].rows(300)
    TABLE[:300].assign(a=rows[:, 0], b=rows[:, 1]).to_csv("rows.csv", index=False)
    counts = "--family zero-inflated-poisson:a --family zero-inflated-negative-binomial:b"
    run(f"{FIT} {counts} --dispersion 0.5 --family hurdle-weibull:time")
    assert [family for _, family in daskem.load("model.npz").family.parts] == [
        f.ZeroInflated(f.Poisson()),
        f.ZeroInflated(f.NegativeBinomial(0.5)),
        f.Hurdle(f.Weibull()),
    ]
