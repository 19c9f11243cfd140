import os
import signal

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ppl

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", processes=True, **settings) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def rows(car, drawn):
    return drawn(car, 600, gaps=0.2).set_axis(range(1000, 1600))


def tables(model):
    return np.concatenate([part.probabilities.ravel() for part in model._ir.distributions])


def test_a_dask_frame_gives_the_one_process_results(car, rows, client):
    frame = dd.from_pandas(rows, npartitions=3)
    pd.testing.assert_frame_equal(car.posteriors(frame).compute(), car.posteriors(rows))
    pd.testing.assert_series_equal(
        car.predict(frame, "Start").compute(), car.predict(rows, "Start")
    )
    spread, single = (car.score(data, "Start") for data in (frame, rows))
    assert (spread.log_likelihood, spread.confusion) == (
        approx(single.log_likelihood),
        single.confusion,
    )


def test_a_folder_and_a_scheduler(models, rows, cluster, cli, tmp_path):
    rows.dropna()[:100].to_parquet(tmp_path / "a.parquet")
    rows.dropna()[100:].to_parquet(tmp_path / "b.parquet", row_group_size=80)
    for command in (["predict", "--target", "Start"], ["score", "--folds", 2], ["fit", "--refit"]):
        arguments = [*command, models / "car_start.ppl", tmp_path]
        spread = cli(*arguments, "--scheduler", cluster.scheduler_address)
        assert (spread.exit_code, spread.stdout) == (0, cli(*arguments).stdout)


def test_a_fault_in_a_late_partition_names_its_row(car, rows, client):
    wrong = rows.copy()
    wrong.loc[1500, "Fuel"] = "Maybe"
    with pytest.raises(ppl.DataError, match=r"Row 501 \(index 1500\), column Fuel"):
        car.score(dd.from_pandas(wrong, npartitions=3))


def test_work_that_the_scheduler_cancels_is_an_error(car, rows, client):
    def cancel_everything(stage, fraction):
        client.cancel([distributed.Future(key, client) for key in list(client.futures)])

    with pytest.raises(ppl.DataError, match="cancelled the work"):
        car.fit(dd.from_pandas(rows, npartitions=3), refit=True, progress=cancel_everything)


def test_em_survives_the_death_of_a_worker(car, rows, client):
    killed = []

    def kill_a_worker(stage, fraction):
        if not killed:
            address = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
            killed.append(client.run(os.getpid)[address])
            os.kill(killed[0], signal.SIGKILL)

    fitted = car.fit(dd.from_pandas(rows, npartitions=3), refit=True, progress=kill_a_worker)
    assert killed
    assert tables(fitted) == approx(tables(car.fit(rows, refit=True)), abs=1e-6)
