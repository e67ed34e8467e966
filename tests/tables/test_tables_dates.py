"""Parsing of dates and times, and their cycles."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from table_support import infer_cells

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


TIMESTAMPS = [datetime.datetime(2019, 12, 31, 23, 5), datetime.datetime(2024, 2, 29, 0, 30)]


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"),
        *(
            "%a, %d %b %Y %H:%M:%S GMT",
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%m/%d/%Y %I:%M %p",
            "%Y-%m",
            "%b %Y",
        ),
    ],
)
def test_dates_in_every_notation(pattern):
    cells = [timestamp.strftime(pattern) for timestamp in TIMESTAMPS]
    parsed = [datetime.datetime.strptime(cell, pattern) for cell in cells]
    expected = [timestamp.replace(tzinfo=datetime.UTC).timestamp() / 86_400 for timestamp in parsed]
    assert_allclose(infer_cells(cells).values, expected, rtol=1e-15)


def test_times_and_zones():
    assert_allclose(
        infer_cells(["6:00", "12:00 AM", "18.00.00", "36:00:00"]).values, [0.25, 0, 0.75, 1.5]
    )
    assert_allclose(
        infer_cells(["1970-01-02 06:00+06:00", "1970-01-02 06:00:00-0600"]).values, [1, 1.5]
    )


@pytest.mark.parametrize(
    ("frequency", "count", "cycles"),
    [
        ("h", 50, ["day"]),
        ("D", 5, []),
        ("D", 60, ["week"]),
        ("D", 365, ["week", "year"]),
        ("MS", 30, ["year"]),
        ("YS", 30, []),
        ("5h", 3000, ["day", "week", "year"]),
    ],
)
def test_date_column_gets_the_cycles_that_it_spans(frequency, count, cycles):
    dates = pd.date_range("2020-01-01", periods=count, freq=frequency)
    assert infer_cells(dates.astype(str)).column["cycles"] == cycles


def test_trend_and_cycles_are_learned_and_exported():
    days = pd.date_range("2020-01-01", periods=1100)
    y = np.arange(1100) / 500 + np.sin(2 * np.pi * days.day_of_year / 365) + (days.day_of_week > 4)
    model, report = cbp.train({"day": days, "y": y}, l2=0.01)
    assert report.score > 0.97
    assert report.columns == {"day": "date"}
    assert model.feature_names[:3] == ("day", "day:sin(week)", "day:cos(week)")
    forms = ["2021-03-06", "6 Mar 2021", datetime.date(2021, 3, 6), days[430], days.values[430]]
    assert len({model.predict({"day": form}).item() for form in forms}) == 1
    # The inputs, as an exported header's comment describes them.
    elapsed = (days[430] - pd.Timestamp(0)).days
    cycles = [f(2 * np.pi * elapsed / days) for days in (7, 365.2425) for f in (np.sin, np.cos)]
    assert_allclose(model.predict([[elapsed, *cycles]]), model.predict({"day": forms[0]}), 1e-5)
    model.export("m.h")
    assert "m_input_periods[] = {\n    0.0, 7.0, 7.0, 365.2425," in Path("m.h").read_text()
