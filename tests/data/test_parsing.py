"""Records give the same cells wherever the blocks and batches of a file happen to end."""

import csv
import io
import random

import pytest

import ppl
from ppl.data import open_data, records, text_file

CELLS = ["a", "b", "", '"x,y"', '"two\n\nlines"', '  "padded"', '5" nail', '"say ""a"""', "é"]


def rows_of(path):
    source = open_data(path)
    batches = source.batches(range(len(source.columns)))
    return [row for b in batches for row in zip(*(c.to_pylist() for c in b.columns), strict=True)]


@pytest.mark.filterwarnings("ignore::ppl.PplWarning")
@pytest.mark.parametrize(("block", "batch"), [(1, 1), (7, 3), (64, 16), (2**18, 1000)])
def test_repeated_ragged_and_wrapped_rows_are_read_as_python_reads_them(
    saved, monkeypatch, block, batch
):
    monkeypatch.setattr(records, "_BLOCK_BYTES", block)
    monkeypatch.setattr(text_file, "rows_in_batch", lambda width: batch)
    rng = random.Random(batch)
    kinds = [",".join(["k", *rng.choices(CELLS, k=rng.choice([2, 2, 1]))]) for _ in range(20)]
    body = "\n".join(["k,a,b"] * 201 + rng.choices([*kinds, "", "k,a,b,"], k=150))
    found = csv.reader(io.StringIO(body), skipinitialspace=True)
    expected = [(*row, None)[:3] for row in found if row]
    assert rows_of(saved(f"A,B,C\n{body}")) == expected


@pytest.mark.parametrize("cell", ['"c" "d"', '"c"d', '"'])
def test_text_after_a_closing_quote_is_refused(saved, cell):
    with pytest.raises(ppl.DataError, match=r"data.csv:3: A cell opens a double quote"):
        rows_of(saved(f"A,B\na,b\na,{cell}\na,b\n"))


def test_empty_lines_are_counted_after_a_stray_quote(saved):
    with pytest.warns(ppl.PplWarning, match="skipped as blank: 2"):
        assert rows_of(saved('A\n5" nail\n\nb\n\n')) == [('5" nail',), ("b",)]


@pytest.mark.parametrize("block", [1, 2**18])
def test_each_joined_file_loses_its_byte_order_mark(saved, monkeypatch, block):
    monkeypatch.setattr(records, "_BLOCK_BYTES", block)
    files = ["X,Y\n", '"a",b\n', "a,b\r\n", '"a\nc",b\n', ""]
    joined = b"".join(text.encode("utf-8-sig") for text in files)
    assert rows_of(saved(joined)) == [("a", "b"), ("a", "b"), ("a\nc", "b")]


@pytest.mark.parametrize("above", [1, 300])
def test_any_number_of_separators_may_end_a_row(saved, above):
    text = "X,Y\n" + "a,b\n" * above + 'c,"d,",,,\n,,,,,,,,\n\ne,,,,\n'
    with pytest.warns(ppl.PplWarning, match="skipped as blank: 1"):
        assert rows_of(saved(text)) == [("a", "b")] * above + [("c", "d,"), ("e", "")]
    for wide in ("a,b,c,,,", "a,b,,,,,,c,"):
        with pytest.raises(ppl.DataError, match=rf"csv:{above + 6}: .* has more cells"):
            rows_of(saved(f"{text}{wide}\n"))


def test_a_header_alone_has_no_rows(saved):
    with pytest.raises(ppl.DataError, match="no rows"):
        ppl.parse("var A : bool; A ~ ?").fit(saved("A,B"))


def test_a_line_may_be_as_long_as_the_limit(saved):
    long = "é" * (records.MAX_LINE_LENGTH - 10)
    assert rows_of(saved(f"X,Y\na,b\na,{long}\n"))[1] == ("a", long)


def test_short_rows_keep_their_places_among_wrapped_ones_in_a_long_batch(saved):
    expected = [(f"row\n{at}", "x" * 40 if at % 7 else None) for at in range(50_000)]
    lines = (f'"{first}"' + (f",{last}" if last else "") for first, last in expected)
    with pytest.warns(ppl.PplWarning, match="stop short.*7,143"):
        assert rows_of(saved("X,Y\n" + "\n".join(lines))) == expected
