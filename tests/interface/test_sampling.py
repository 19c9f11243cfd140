import pandas as pd
import pytest

import ppl
from ppl.api import sampling


def test_rows_follow_the_model(car):
    rows = car.sample(20_000, given={"Start": "No"}, do={"FuelMeter": "Full"}, seed=1)
    assert tuple(rows.columns) == car.variables
    assert tuple(rows["FuelMeter"].cat.categories) == car.levels("FuelMeter")
    assert (set(rows["Start"]), set(rows["FuelMeter"])) == ({"No"}, {"Full"})
    assert (rows["SparkPlugs"] == "Fault").mean() == pytest.approx(0.580626, abs=0.015)


def test_only_a_seed_repeats_the_rows(car):
    assert car.sample(200, seed=0).equals(car.sample(200, seed=0))
    assert not car.sample(200).equals(car.sample(200))


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv", "rows.parquet"])
def test_chunks_differ_and_files_match_the_frame(cli, car, car_file, tmp_path, monkeypatch, name):
    monkeypatch.setattr(sampling, "CHUNK_CELLS", 400)
    rows, path = car.sample(250, seed=3), tmp_path / name
    assert list(rows.index) == list(range(250))
    assert list(rows["FuelMeter"][:100]) != list(rows["FuelMeter"][100:200])
    assert cli("sample", car_file, "-n", 250, "--seed", 3, "-o", path).exit_code == 0
    separator = "\t" if "tsv" in name else ","
    saved = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator)
    assert saved.astype(str).equals(rows.astype(str))


def test_a_failure_leaves_the_old_file(cli, car_file, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("precious")
    run = cli("sample", car_file, "-n", 5, "--given", "Fuel = No, Start = Yes", "-o", path)
    assert run.exit_code == 1
    assert (path.read_text(), list(tmp_path.iterdir())) == ("precious", [path])


def test_real_and_count_columns():
    rows = ppl.parse("var x : real\nvar k : count\nx ~ normal(5, 1)\nk ~ poisson(3)").sample(
        2000, seed=1
    )
    assert list(rows.dtypes) == ["float64", "int64"]
    assert list(rows.mean()) == pytest.approx([5, 3], abs=0.15)


@pytest.mark.parametrize(("n", "error"), [(-1, ppl.QueryError), (10**11, ppl.TooLarge)])
def test_bad_sizes(car, n, error):
    with pytest.raises(error):
        car.sample(n)
