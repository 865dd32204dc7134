import numpy as np
import pandas as pd
import pytest

import daskem
from tests.cli.running import X, report_of, run

MIXED = "--family gaussian:age,income --family poisson:visits --family hurdle-gamma:spent "
MIXED += "--family categorical:plan --unseen missing"
N_PLANTED = 6


def write_night(night, n=4000, shift=0.0):
    """Four segments whose centres and shares creep, until the first two have swapped their ages."""
    rng, t = np.random.default_rng(night), night / 29
    kind = rng.choice(4, n, p=np.array([0.35 - 0.2 * t, 0.3, 0.2, 0.15 + 0.2 * t]))
    table = pd.DataFrame({"id": range(n), "night": night, "kind": kind})
    table["age"] = rng.normal(np.array([25 + 12 * t, 37 - 12 * t, 50, 65])[kind] + shift, 3)
    table["income"] = rng.normal(np.array([20, 50, 35, 70 + 10 * t])[kind], 5)
    table["visits"] = rng.poisson(np.array([9, 2, 5, 1])[kind])
    table["spent"] = rng.gamma(2, 10 * (1 + kind)) * (rng.random(n) > 0.3)
    table["plan"] = np.array(list("abcd"))[(kind + (rng.random(n) < 0.3)) % 4]
    table.loc[:2, "visits"], table.loc[3 : N_PLANTED - 1, "income"] = 45, 125
    for name in ("age", "spent", "plan"):
        table[name] = table[name].mask(rng.random(n) < 0.1)
    table.to_parquet("customers", partition_cols=["night"])
    return f"customers --filter night={night}"


def numbers(model, data):
    """Return each true segment's number, and the flags."""
    report = report_of(f"predict {model} {data} --keys kind --anomaly-rate 0.003 --out o.parquet")
    actual = pd.read_parquet("o.parquet")
    assert report["n_anomalies"] == actual.anomaly.sum()
    table = pd.crosstab(actual.kind, actual.label, normalize="index")
    assert table.max(axis=1).min() > 0.9
    return list(table.idxmax(axis=1)), actual.anomaly


@pytest.mark.slow
@pytest.mark.parametrize("n_nights", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_segments_keep_their_numbers_and_what_is_planted_is_found(n_nights):
    run(f"fit {write_night(0)} -k 4 {MIXED} --seed 0 --out warm.npz")
    run("fit customers -k 4 --init warm.npz --out cold.npz")
    first, _ = numbers("warm.npz", "customers")
    for night in range(1, n_nights):
        data = write_night(night)
        assert not report_of(f"score warm.npz {data} --fail-on-drift")["drifted"]
        _, flags = numbers("warm.npz", data)
        assert flags[:N_PLANTED].all()
        assert flags[N_PLANTED:].mean() < 0.008
        run(f"fit {data} --init warm.npz --out warm.npz")
        anew = report_of(
            f"fit {data} -k 4 {MIXED} --seed {night} --align-to cold.npz --out cold.npz"
        )
        assert anew["alignment"]["new"] == anew["alignment"]["vanished"] == []
        assert numbers("warm.npz", data)[0] == numbers("cold.npz", data)[0] == first
    data = write_night(n_nights, shift=5)
    report = report_of(f"score warm.npz {data} --fail-on-drift", 5)
    assert report["drifted_columns"] == ["age"]  # by 5 years, where its deviation is 3
    assert report["score"] < report["training_score"]
    assert "log-densities have shifted" in report["error"]
    assert "The data has drifted" in run(f"score warm.npz {data}").stdout
    run(f"score warm.npz {data} --fail-on-drift --max-score-shift 0.9 --max-column-shift inf")


def test_init_takes_the_first_nights_flags_again_and_refuses_others():
    flags = "x.csv -k 3 --covariance diag --standardize --pca 2"
    first = report_of(f"fit {flags} --seed 0 --out m.npz")
    assert first["preprocess"] == ["Standardize()", "PCA(n_components=2, whiten=False)"]
    np.testing.assert_allclose(first["weights"] @ np.array(first["means"]), X.mean(axis=0))
    again = report_of(f"fit {flags} --init m.npz --max-iter 7 --out n.npz")
    np.testing.assert_allclose(again["means"], first["means"], atol=1e-3)
    assert (daskem.load("n.npz").max_iter, daskem.load("n.npz").warm_start) == (7, False)
    for line, message in [
        ("x.csv -k 4 --init m.npz", "has 3 components"),
        ("x.csv --covariance full --init m.npz", "'diag' for --covariance"),
        ("x.csv --pca 3 --init m.npz", "2 for --pca"),
        ("x.csv --normalize --init m.npz", "None for --normalize"),
        ("x.csv --family poisson --init m.npz", "has Gaussian, but the flags give Poisson"),
        ("x.csv", "-k"),
    ]:
        assert message in report_of(f"fit {line} --out n.npz", 2)["error"]


def test_a_fit_takes_its_numbers_from_a_model_of_fewer_columns():
    first = report_of("fit x.csv -k 3 --columns a,b --seed 0 --out m.npz")
    line = "fit x.csv -k 3 --seed 1 --align-to m.npz --out n.npz"
    grown = report_of(line)
    assert grown["alignment"]["columns"] == ["a", "b"]
    np.testing.assert_allclose(np.array(grown["means"])[:, :2], first["means"], atol=0.2)
    assert "Matched on the shared columns 'a', 'b'" in run(line).stdout
    assert "must share at least one" in report_of(f"{line} --columns [red]c", 2)["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--family soft-kmeans", "--beta 2", "--metric cosine"],
        ["--covariance diag", "--standardize", "--prior"],
        ["--family poisson:a --family categorical", "--unseen missing"],
        ["--family binomial", "--trials 99"],
    ],
)
def test_init_takes_any_of_the_models_own_flags(flags):
    run(f"fit x.csv -k 2 {' '.join(flags)} --no-search --out m.npz")
    for some in flags:
        run(f"fit x.csv {some} --init m.npz --out n.npz")
    other = "--family poisson:b --family categorical"
    assert (
        "the flags give Categorical:a,[red]c and Poisson:b"
        in report_of(f"fit x.csv {other} --init m.npz --out n.npz", 2)["error"]
    )


def test_a_finished_init_may_be_run_again_over_its_start():
    run("fit x.csv -k 3 --max-iter 1 --no-search --out m.npz")
    line = "fit x.csv --init m.npz --out m.npz --max-iter 99 --checkpoint c.ckpt"
    first = report_of(line)
    assert report_of(line)["means"] == first["means"]
    run("fit x.csv -k 3 --max-iter 0 --seed 1 --no-search --out m.npz")
    assert "another warm start" in run(line, 1).output


def test_cosine_k_means_writes_its_top_clusters():
    report = report_of("fit x.zarr -k 3 --family soft-kmeans --metric Cosine --seed 0 --out m.npz")
    assert report["description"] == "Soft cosine k-means"
    run("predict m.npz x.zarr --top 2 --percentile --out o.csv")
    actual, resp = pd.read_csv("o.csv"), daskem.load("m.npz").predict_proba(X)
    assert list(actual)[:4] == ["label", "percentile", "top_label_1", "top_label_2"]
    np.testing.assert_allclose(actual.top_probability_2, np.sort(resp)[:, 1], atol=1e-9)
    assert (
        "at most the number of components, 3,"
        in report_of("predict m.npz x.zarr --top 4 --out o.csv", 2)["error"]
    )
