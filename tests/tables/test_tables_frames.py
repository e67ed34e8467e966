"""Data frames and Parquet files, whose columns have declared types."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from table_support import DOSES, train_quickly

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("as_parquet", [False, True])
def test_declared_types_are_kept(as_parquet):
    codes = np.arange(120) % 7
    frame = pd.DataFrame(
        {
            "store": pd.Categorical(codes),
            "zip": (codes + 10_000).astype(str),
            "band": pd.cut(DOSES, 3),
            "count": pd.array([None, *codes[1:]], "Int64"),
            "wait": pd.to_timedelta(DOSES, "h"),
            "opened": pd.date_range("2020-01-01", periods=120, tz="Asia/Tokyo"),
            "grade": pd.Categorical(np.arange(120) % 2 + 0.5),
        },
        index=pd.Index(DOSES, name="customer"),
    )
    if as_parquet:
        (frame := frame.drop(columns="band")).to_parquet("t.parquet")
    _, report = train_quickly("t.parquet" if as_parquet else frame)
    expected = {"store": "category", "zip": "category", "band": "category", "count": "number"}
    expected |= {"wait": "time", "opened": "date"}
    assert report.columns == {name: kind for name, kind in expected.items() if name in frame}
    assert report.classes == [0.5, 1.5]


@pytest.mark.parametrize("dtype", ["Int128", "UInt128"])
@pytest.mark.parametrize("scale", [1, 10**20])
def test_polars_128_bit_integers_are_read_like_python_integers(dtype, scale):
    polars = pytest.importorskip("polars")
    columns = {"n": [None, *(scale * index for index in range(119))], "y": DOSES}
    frame = polars.DataFrame(columns, schema_overrides={"n": getattr(polars, dtype)})
    (expected, _), (model, report) = train_quickly(columns), train_quickly(frame)
    assert report.columns == {"n": "number"}
    assert_array_equal(model.theta, expected.theta)
    assert_array_equal(model.predict(frame), expected.predict(columns))
