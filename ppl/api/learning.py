"""The methods of `Model` that take a table of data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ppl.api.base import ModelBase
from ppl.api.options import Keywords, options_from

if TYPE_CHECKING:
    from ppl.backends import Options
    from ppl.data import DataSource


class DataKeywords(Keywords, total=False):
    """How to read the data, besides how to compute."""

    missing: Sequence[str] | str | None
    encoding: str | None
    header: bool


class Learning(ModelBase):
    """`data` is the path of a CSV, TSV or Parquet file, or a pandas, polars or Arrow table."""

    def posteriors(self, data: Any, **keywords: Unpack[DataKeywords]) -> Any:
        """Every discrete variable's marginal given each row, as columns such as `Fuel=Yes`.

        An impossible row gets nulls and a warning.
        """
        from ppl.learning import answering, rowwise

        rowwise.require_fitted(self._ir)
        source, options = _opened(data, keywords)
        frame, impossible = answering.posterior_frame(self._ir, source, options)
        answering.warn_of_impossible(impossible, source.row_name)
        return frame


def _opened(data: object, keywords: DataKeywords) -> "tuple[DataSource, Options]":
    from ppl.data import ReadOptions, open_data

    rest: dict[str, Any] = dict(keywords)
    reading = {name: rest.pop(name) for name in ReadOptions._fields if name in rest}
    options = options_from(**rest)
    return open_data(data, ReadOptions(**reading)), options
