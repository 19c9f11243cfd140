"""A sheet of a workbook gives what its CSV would."""

import re
import zipfile
from datetime import date

import openpyxl
import pandas as pd
import pytest

import ppl

MODEL = "var Rain : bool\nvar Grade : ?\nvar x : real\nRain ~ ?\nGrade | Rain ~ ?\nx ~ ?"
RAIN = "var Rain : bool\nRain ~ ?"
ROWS = [
    ["Rain", "Grade", "x", "n"],
    [True, 1, 0.1 + 0.2, 2],
    [False, 'say "a",\nb', 1234.5, 1],
    [True, 1, 1e-9, 3],
    [False, None, -2, 1],
    [False, "é", 7, 1],
]

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning")


def workbook(path, corner=(0, 0), **sheets):
    book = openpyxl.Workbook()
    book.active.title = "Blank"
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for down, row in enumerate(rows, 1 + corner[0]):
            for across, cell in enumerate(row, 1 + corner[1]):
                sheet.cell(down, across, cell)
    book.save(path)
    return path


@pytest.mark.filterwarnings("ignore::ppl.PplWarning")
@pytest.mark.parametrize(
    ("corner", "title"), [((0, 0), []), ((3, 2), []), ((0, 1), [["Survey"], []])]
)
def test_a_sheet_gives_what_a_frame_does(tmp_path, corner, title):
    path, model = workbook(tmp_path / "b.xlsx", corner, Data=title + ROWS), ppl.parse(MODEL)
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    assert str(model.fit(path, weights="n")) == str(model.fit(frame, weights="n"))


def test_sheets_are_chosen_by_name_or_number(tmp_path):
    path = workbook(tmp_path / "b.xlsx", Old=ROWS[:3], New=ROWS)
    model = ppl.parse("var Rain : bool\nRain ~ [0.5, 0.5]")
    with pytest.warns(ppl.PplWarning, match="from its sheet Old, not .*New"):
        assert model.score(path).rows == 2
    assert [model.score(path, sheet=sheet).rows for sheet in ("New", "new", 3, "2")] == [5, 5, 5, 2]
    for sheet, fault in (("Newer", "Did you mean New"), (0, "from 1"), ("Blank", "empty")):
        with pytest.raises(ppl.DataError, match=fault):
            model.score(path, sheet=sheet)


def test_a_fault_names_the_row_of_the_sheet(tmp_path):
    path = workbook(tmp_path / "b.xlsx", (3, 1), Data=[["Rain", "n"], [True, 1], ["maybe", 1]])
    with pytest.raises(ppl.DataError, match=r"b.xlsx:6: Row 2, column Rain"):
        ppl.parse("var Rain : bool\nRain ~ ?").fit(path)


def test_dates_order_a_sequence(tmp_path):
    rows = [["Day", "Wet"], *([date(2020, 1, day), day > 2] for day in (3, 1, 4, 2))]
    model = ppl.parse("sequence order Day\nvar Wet : bool\nfirst Wet ~ [1, 0]\nWet | prev(Wet) ~ ?")
    fitted = model.fit(workbook(tmp_path / "b.xlsx", Data=rows), "mle")
    assert float(fitted.query("P(Wet@3 = true)")) == pytest.approx(0.75)


def test_what_is_no_workbook_is_named(tmp_path):
    model, whole = ppl.parse(MODEL), workbook(tmp_path / "b.xlsx", Data=ROWS).read_bytes()
    (tmp_path / "cut.xlsx").write_bytes(whole[:500])
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", "Rain\ntrue\n")
    for name in ("cut.xlsx", "rows.zip"):
        with pytest.raises(ppl.DataError, match="a workbook that cannot be read"):
            model.fit(tmp_path / name)
    (tmp_path / "rows.csv").write_text("Rain\ntrue\n")
    with pytest.raises(ppl.DataError, match="not a workbook"):
        model.fit(tmp_path / "rows.csv", sheet="Data")


@pytest.mark.filterwarnings("error")
def test_a_formula_without_a_value_is_named_on_its_own_sheet(tmp_path):
    rows = [["Rain", "n"], [True, 1], ["=B3<2", 1], ["=B4>2", 1]]
    path, model = workbook(tmp_path / "b.xlsx", Sums=rows, Plain=rows[:2]), ppl.parse(RAIN)
    with pytest.warns(ppl.PplWarning, match="without a value were read as gaps: 2, from cell A3"):
        model.fit(path, sheet="Sums")
    assert model.fit(path, sheet="Plain").fit_report.rows == 1


@pytest.mark.parametrize(
    ("cell", "is_bare"),
    [
        ('<c r="A3" t="str"><f>B3</f></c>', True),
        ('<c r="A3"><f t="shared" si="0"/><v></v></c>', True),
        ('<x:c xmlns:x="x" r="A3"><x:f>B3</x:f></x:c>', True),
        ('<c r="A3" t="str"><f>""</f><v></v></c>', False),
        ('<c r="A3" t="b"><f>B3=1</f><v>1</v></c>', False),
    ],
)
def test_a_formula_is_bare_only_if_it_has_no_result(tmp_path, recwarn, cell, is_bare):
    plain = workbook(tmp_path / "b.xlsx", Data=[["Rain", "n"], [True, 1], [True, 1]])
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(tmp_path / "c.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, re.sub('<c r="A3".*?</c>', cell, old.read(part).decode()))
    ppl.parse(RAIN).fit(tmp_path / "c.xlsx")
    assert any("from cell A3" in str(each.message) for each in recwarn) == is_bare
