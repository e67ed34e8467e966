"""Parsing of rows: stray quotes, multi-line cells and line numbers."""

import numpy as np
import pytest
from table_support import (
    X,
    count_rows,
    make_tree_rows,
    run_command,
    train_quickly,
    write_csv,
    write_lines,
)

from cbp._tables import _parser

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(
    "notes", [{5: '"big', 40: '12" pipe'}, {5: '"', 6: '"'}, {50: '"open'}, {9: '5"'}]
)
@pytest.mark.parametrize("column", [1, 2])
def test_stray_quotes_lose_no_rows(delimiter, notes, column):
    rows = [[str(x), "ab"[i % 2], "cd"[i % 3 > 0]] for i, x in enumerate(X[:, 0])]
    for row, note in notes.items():
        rows[row][column] = note
    assert count_rows(write_lines(map(delimiter.join, [["x", "u", "v"], *rows]))) == 60


def test_stray_quote_among_valid_quotes_raises_with_its_line():
    notes = {1: '"a, b"', 5: '"big', 40: '12" pipe'}
    with pytest.raises(ValueError, match="line 7: a quote opens"):
        count_rows(
            write_lines(["x,u,y", *(f"{x},{notes.get(i, 'a')},{i}" for i, x in enumerate(X[:, 0]))])
        )


def test_multiline_cell_is_one_cell_and_counts_in_line_numbers():
    rows = [
        f'{x},"one, two\nthree",{i}' if i % 9 == 0 else f"{x},a,{i}" for i, x in enumerate(X[:, 0])
    ]
    assert count_rows(write_lines(["x,u,y", *rows])) == 60
    with pytest.raises(ValueError, match=r"row 61 \(line 70\): 'oops'"):
        count_rows(write_lines(["x,u,y", *rows, "", "oops,a,1"]))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["oops", "1", "EU", "oak"], "column 'width', row 5 (line 6): 'oops' is not a number"),
        (["inf", "1", "EU", "oak"], "row 5 (line 6): 'inf' is not a finite number"),
        (["1", "EU", "oak"], "line 6: it has 3 cells"),
        (["1", "2", "3", "EU", "oak"], "line 6: it has 5 cells"),
    ],
)
def test_invalid_row_is_reported_with_its_line(row, cause, capsys):
    rows = make_tree_rows()
    rows[5] = row
    (line,) = run_command(capsys, f"train {write_csv(rows)}", 1).err.splitlines()
    assert cause in line


def test_long_cell_is_read_up_to_the_row_limit(monkeypatch):
    monkeypatch.setattr(_parser, "_BLOCK_BYTES", 1000)
    path = write_lines(
        [
            "x,u,y",
            *(f"{x},{'ab'[i % 2]},{i}" for i, x in enumerate(np.tile(X[:, 0], 9))),
            f"1,{'1,' * 10**5!r},5".replace("'", '"'),
        ]
    )
    assert count_rows(path) == 541
    monkeypatch.setattr(_parser, "MAX_ROW_BYTES", 50_000)
    with pytest.raises(ValueError, match="exceeds the limit of 50,000 bytes"):
        count_rows(path)


def test_comments_are_reported_once_after_a_second_parse():
    rows = [
        f'{x},{i},"a, b, c, d\ne, f, g",{i}' if i == 9 else f"{x},{i},u,{i}"
        for i, x in enumerate(X[:, 0])
    ]
    _, report = train_quickly(write_lines(["x,i,u,y", *rows[:30], "# a remark", *rows[30:]]))
    assert "Skipped 1 line of comments, such as '# a remark'." in report.notes
    assert report.training_rows + report.held_out_rows == 60
