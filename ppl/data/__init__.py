"""Reading tables of data against a model, and writing them."""

from ppl.data.cells import TextColumn
from ppl.data.opening import open_data
from ppl.data.options import ReadOptions
from ppl.data.rows import concatenate, take_rows
from ppl.data.source import DataSource
from ppl.data.writing import write_table

__all__ = [
    "DataSource",
    "ReadOptions",
    "TextColumn",
    "concatenate",
    "open_data",
    "take_rows",
    "write_table",
]
