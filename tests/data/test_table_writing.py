import csv

import pandas as pd
import pytest

from ppl.data import open_data, write_table
from ppl.errors import DataError
from ppl.ir.model import ModelIR
from ppl.ir.variables import Variable

AWKWARD = ("=1+1", "'=1+1", "@x", "-x", "+cmd|y", "-5", "-", 'a "b", c', "d;e", " f", "NA", "g\nh")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet"])
def test_any_level_reads_back_as_itself(tmp_path, name):
    frame = pd.DataFrame({"=A": pd.Categorical([*AWKWARD, None]), "x": -1.5})
    write_table([frame[:5], frame[5:]], tmp_path / name)
    model = ModelIR((Variable("=A", AWKWARD), Variable("x", kind="real")))
    columns = open_data(tmp_path / name).rows(model).columns
    assert columns["=A"].tolist() == [*range(len(AWKWARD)), -1]
    assert set(columns["x"]) == {-1.5}


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    write_table([pd.DataFrame({"@a": ["=1+1", "-5", "-1e-3", "-1+1", "\tx"]})], None)
    cells = [cell for (cell,) in csv.reader(capsys.readouterr().out.splitlines())]
    assert cells == ["'@a", "'=1+1", "-5", "-1e-3", "'-1+1", "'\tx"]


def test_a_failure_leaves_the_old_file(tmp_path):
    def chunks():
        yield pd.DataFrame({"a": [1]})
        raise DataError("late")

    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(DataError, match="late"):
        write_table(chunks(), path)
    with pytest.raises(DataError, match="which format"):
        write_table(chunks(), tmp_path / "t.xlsx")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
