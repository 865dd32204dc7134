import gc
import os
import pickle
import signal
import time
from dataclasses import replace

import dask
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import daskem
from daskem import GaussianMixture, Mixture
from daskem.errors import ClusterError, DataError, InputWarning
from daskem.families import Categorical, Gaussian, Product
from daskem.io.polars import reader
from daskem.io.polars.plans import is_sliceable
from tests.helpers import bits, blobs

N = 3000
VALUES, KINDS = blobs(N, d=2, k=2)[:2]
FRAME = pl.DataFrame(
    {
        "id": 2**60 + np.arange(N),
        "a": pl.Series(VALUES[:, 0]).scatter([5, 700], None),
        "b": VALUES[:, 1],
        "w": 1.0 + np.arange(N) % 3,
        "town": pl.Series(np.array(["York", "Ely"])[KINDS]).scatter(9, None).cast(pl.Categorical),
    }
)
SLICEABLE = {
    "parquet": lambda: pl.scan_parquet("rows.parquet"),
    "files": lambda: pl.scan_parquet("part-*.parquet"),
    "ipc": lambda: pl.scan_ipc("rows.arrow"),
    "projection": lambda: pl.scan_parquet("rows.parquet").with_columns(b=pl.col("b") * 2).drop("w"),
}
RUN_ONCE = {
    "filter": lambda: pl.scan_parquet("rows.parquet").filter(pl.col("w") > 1),
    "csv": lambda: pl.scan_csv("rows.csv"),
    "memory": lambda: FRAME.lazy(),
    "mean": lambda: pl.scan_parquet("rows.parquet").with_columns(pl.col("b") - pl.col("b").mean()),
    "many files": lambda: pl.scan_parquet(["rows.parquet"] * 200).head(N),
}
UNORDERED = {
    "group_by": lambda: FRAME.lazy().group_by("id").agg(pl.col("a", "b").first()),
    "unique": lambda: pl.scan_parquet("part-*.parquet").unique("id"),
    "join": lambda: pl.scan_parquet("rows.parquet").join(FRAME.lazy().select("id"), on="id"),
    "shuffle": lambda: pl.scan_parquet("rows.parquet").sort(pl.col("id").shuffle()),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reader, "_MAX_BLOCK_ROWS", 1024)
    FRAME.write_parquet("rows.parquet", row_group_size=700)
    FRAME[:1100].write_parquet("part-0.parquet")
    FRAME[1100:].write_parquet("part-1.parquet")
    FRAME.write_ipc("rows.arrow")
    FRAME.write_csv("rows.csv")
    (tmp_path / "spool").mkdir()
    with dask.config.set({"temporary-directory": str(tmp_path / "spool")}):
        yield


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(2, random_state=0, search=False).fit(FRAME.select("a", "b"))


def logged(query, path):
    """Return a query that adds a line with its process and its rows to a file, for each batch."""

    def log(column):
        with path.open("a") as file:
            print(os.getpid(), len(column), file=file)
        return column

    return query.with_columns(pl.col("b").map_batches(log, pl.Float64, is_elementwise=True))


def check_keyed_results(model, query):
    results = model.assign(query, keys=["id"]).compute()
    order = np.argsort(results["id"])
    np.testing.assert_array_equal(results["id"][order], FRAME["id"])
    np.testing.assert_allclose(results["log_density"][order], model.score_samples(FRAME))


@pytest.mark.parametrize("name", [*SLICEABLE, *RUN_ONCE])
def test_a_query_has_the_rows_of_its_collected_frame(name):
    query = (SLICEABLE | RUN_ONCE)[name]()
    table = daskem.read(query)
    assert is_sliceable(query) == (name in SLICEABLE)
    assert len(table.blocks) > 1
    collected = query.collect()
    np.testing.assert_array_equal(table[["b", "a"]].to_dask_array(), collected.select("b", "a"))
    np.testing.assert_array_equal(table["id"], collected["id"])


@pytest.mark.parametrize("name", UNORDERED)
def test_a_query_without_a_stable_order_gives_each_row_once_with_its_key(model, name):
    query = UNORDERED[name]()
    assert not is_sliceable(query)
    check_keyed_results(model, query)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parquet", "filter"])
def test_a_fit_with_levels_nulls_and_weights_agrees_with_the_collected_frame(name):
    query = (SLICEABLE | RUN_ONCE)[name]()
    family = Product([(["a", "b"], Gaussian()), (["town"], Categorical())])
    with pytest.warns(InputWarning, match="'id' .an identifier"):
        lazy = Mixture(family, 2, random_state=0, search=False).fit(query, sample_weight="w")
    frame = query.collect()
    eager = Mixture(family, 2, random_state=0, search=False).fit(
        frame.drop("id", "w"), sample_weight=frame["w"]
    )
    assert lazy.log_likelihood_ == pytest.approx(eager.log_likelihood_, rel=1e-9)
    assert lazy.score(query) == pytest.approx(eager.score(frame, sample_weight=frame["w"]))
    np.testing.assert_array_equal(lazy.predict(query), eager.predict(frame))


@pytest.mark.slow
def test_known_labels_may_be_a_column_of_text():
    query = FRAME.lazy().select("a", "b", "town")
    model = GaussianMixture(2, random_state=0, search=False)
    labels = model.fit_predict(query, labels="town").compute()
    assert model.component_names_ == ["Ely", "York"]
    np.testing.assert_array_equal(labels, 1 - KINDS)


@pytest.mark.slow
def test_other_methods_agree_with_the_collected_frame(model):
    query = RUN_ONCE["filter"]().select("w", "b", "a")
    frame = query.collect()
    np.testing.assert_allclose(model.describe(query, "w"), model.describe(frame, "w"))
    np.testing.assert_allclose(model.impute(query).collect(), model.impute(frame))
    np.testing.assert_allclose(model.predict_proba(query), model.predict_proba(frame))
    given = model.condition(query.select("b")).mean
    np.testing.assert_allclose(given, model.condition(frame.select("b")).mean)
    assert model.bic(query) == pytest.approx(model.bic(frame))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parquet", "filter"])
def test_lists_give_a_column_for_each_item(name):
    query = (SLICEABLE | RUN_ONCE)[name]().select(v=pl.concat_list("b", "w"))
    model = GaussianMixture(1).fit(query)
    assert list(model.feature_names_in_) == ["v[0]", "v[1]"]
    rows = np.stack(query.collect()["v"].to_numpy())
    np.testing.assert_allclose(model.means_[0], rows.mean(axis=0))
    assert model.score(query) == pytest.approx(model.log_likelihood_ / len(rows))


def test_the_codes_of_categories_and_random_samples_are_made_once_for_all_rows():
    scan = pl.scan_parquet("rows.parquet")
    codes = pl.col("id").cast(pl.String).cast(pl.Categorical).to_physical()
    sampled = pl.concat_list("b", "w").list.sample(1).list.first()
    table = daskem.read(scan.select(codes, sampled))
    assert len(np.unique(np.asarray(table["id"]))) == N
    np.testing.assert_array_equal(table["b"], table["b"])
    assert not is_sliceable(scan.select(codes))
    assert not is_sliceable(scan.select(sampled))


@pytest.mark.parametrize("name", [name for name in ("Int128", "UInt128") if hasattr(pl, name)])
def test_integers_that_arrow_lacks_are_read(name):
    query = pl.scan_parquet("rows.parquet").select(pl.col("w").cast(getattr(pl, name)))
    np.testing.assert_array_equal(daskem.read(query)["w"], FRAME["w"])


def test_a_filter_runs_once_however_many_passes_a_fit_takes(tmp_path):
    query = logged(pl.scan_csv("rows.csv"), tmp_path / "log").filter(pl.col("b") < 1e9)
    model = GaussianMixture(2, cache=False, random_state=0, search=False).fit(
        query.select("a", "b")
    )
    assert model.n_passes_ > 1
    assert np.loadtxt("log", ndmin=2)[:, 1].sum() == N


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parquet", "filter"])
def test_a_column_that_is_not_in_use_is_never_computed(model, name):
    town = pl.col("town").cast(pl.String)
    query = (SLICEABLE | RUN_ONCE)[name]().select("a", "b", broken=town.str.to_date("%Y"))
    expected = model.predict(query.drop("broken").collect())
    np.testing.assert_array_equal(model.predict(query), expected)
    with pytest.warns(InputWarning, match="'broken' .no numbers"):
        GaussianMixture(1).fit(query)
    with pytest.raises(DataError, match="LazyFrame"):
        model.assign(query, keys="broken").compute()


def test_results_are_partitioned_by_a_column_that_is_no_key(model):
    model.assign(UNORDERED["unique"](), keys="id").save("scored/", partition_by="town")
    scored = pl.read_parquet("scored/**/*.parquet", hive_partitioning=True).sort("id")
    assert scored["town"].to_list() == FRAME["town"].to_list()
    np.testing.assert_array_equal(scored["label"], model.predict(FRAME))


def test_a_column_that_read_did_not_keep_is_refused_with_the_remedy():
    table = daskem.read(RUN_ONCE["filter"](), ["a", "b"])
    with pytest.raises(DataError, match="was computed without its column 'w'"):
        GaussianMixture(1).fit(table, sample_weight="w")


def test_no_block_carries_a_frame_that_is_in_memory():
    table = daskem.read(FRAME.lazy())
    assert len(pickle.dumps(table.blocks[0])) < FRAME.estimated_size() / 50


def test_a_stored_result_is_removed_with_its_table(tmp_path):
    table = daskem.read(RUN_ONCE["filter"]())
    assert len(list((tmp_path / "spool").iterdir())) == 1
    del table
    gc.collect()
    with pytest.raises(DataError, match="Cannot run the LazyFrame"):
        daskem.read(pl.scan_csv("rows.csv").with_columns(pl.col("town").cast(pl.Int8)))
    assert not list((tmp_path / "spool").iterdir())


def test_files_that_lose_rows_stop_a_lazy_result(model):
    labels = model.predict(SLICEABLE["files"]())
    FRAME[:10].write_parquet("part-0.parquet")
    with pytest.raises(DataError, match="changed since it was opened"):
        labels.compute()


def test_a_query_without_rows_is_refused():
    with pytest.raises(DataError, match="has no rows"):
        GaussianMixture(1).fit(FRAME.lazy().filter(pl.col("w") > 9))


@pytest.mark.slow
@pytest.mark.parametrize("is_filtered", [False, True])
def test_only_workers_run_a_query_and_the_fit_has_the_same_bits(client, tmp_path, is_filtered):
    scan = logged(pl.scan_parquet(tmp_path / "rows.parquet"), tmp_path / "log")
    query = (scan.filter(pl.col("w") > 0) if is_filtered else scan).select("id", "a", "b")
    with client.as_current():
        remote = GaussianMixture(2, random_state=0, search=False).fit(query.drop("id"))
        remote.assign(query, keys="id").save(f"{tmp_path}/scored/")
    assert set(np.loadtxt("log", ndmin=2)[:, 0]) <= set(client.run(os.getpid).values())
    assert bits(remote) == bits(
        GaussianMixture(2, random_state=0, search=False).fit(query.drop("id"))
    )
    scored = pq.read_table(tmp_path / "scored").sort_by("id")
    np.testing.assert_array_equal(scored["id"], FRAME["id"])
    np.testing.assert_array_equal(scored["label"], remote.predict(FRAME))


@pytest.mark.slow
def test_a_cluster_gives_each_row_of_a_grouping_once(client, model):
    with client.as_current():
        check_keyed_results(model, UNORDERED["group_by"]())


@pytest.mark.slow
def test_a_worker_that_cannot_see_the_result_gets_it_from_the_one_that_can(client, tmp_path):
    with client.as_current():
        table = daskem.read(FRAME.lazy())
    result = table.blocks[0].reader.source.result
    unseen = replace(result, path=tmp_path / "another machine")
    for parts in client.gather(
        [
            client.submit(unseen.read, ["b"], slice(10, 20), workers=[worker], pure=False)
            for worker in client.nthreads()
        ]
    ):
        np.testing.assert_array_equal(parts["b"], FRAME["b"][10:20])
    lost = replace(unseen, actor_key="gone")
    with pytest.raises(ClusterError, match="out of reach"):
        client.submit(lost.read, ["b"], slice(10, 20)).result()


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_result_outlasts_its_worker_and_persisted_tasks_and_is_then_removed(model, is_killed):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        table = daskem.read(FRAME.lazy())
        result = table.blocks[0].reader.source.result
        path = result.path
        (holder,) = client.who_has()[result.actor_key]
        if is_killed:
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        else:
            (nanny,) = (n for n in cluster.workers.values() if n.worker_address == holder)
            cluster.sync(nanny.close)
        while holder in client.nthreads():
            time.sleep(0.05)
        labels = model.predict(table).persist()
        del table, result
        gc.collect()
        np.testing.assert_array_equal(labels.compute(), model.predict(FRAME))
        while path.parent.exists():
            time.sleep(0.05)
