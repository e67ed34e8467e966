"""Detection of the delimiter, titles, comments and quoting of delimited text."""

import csv
import io

import numpy as np
import pytest
from table_support import (
    QUICK_OPTIONS,
    X,
    Y,
    format_csv,
    make_tree_rows,
    read_columns,
    train_quickly,
    write_csv,
    write_lines,
)

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


VARIANTS = {
    "semicolons": lambda s: s.replace(",", ";").replace(".", ","),
    "tabs": lambda s: s.replace(",", "\t"),
    "bom": lambda s: "\ufeff" + s,
    "crlf": lambda s: s.replace("\n", "\r\n"),
    "blank rows": lambda s: s.replace("\n", "\n\n,,,\n  \n", 5),
    "title": lambda s: "Trees, 2020\n\n" + s,
    "padded title": lambda s: "Trees,,,\n,,,\n" + s,
    "title with commas": lambda s: "Trees, north wood, 2020\n" + s,
    "details above": lambda s: "Made by,Survey,,\nDate,2020-01-01,,\n" + s,
    "totals": lambda s: s + "180.5,30.5,Total,oak\n",
    "padded cells": lambda s: s.replace(",", " , "),
    "quoted comma": lambda s: s.replace("EU", '"EU, west"'),
    "case": lambda s: s.replace("kind", "KIND"),
    "final delimiter": lambda s: s.replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_layout_variants_give_the_same_model(variant):
    clean, _ = cbp.train(write_csv(make_tree_rows()), **QUICK_OPTIONS)
    model, report = cbp.train(
        write_csv(VARIANTS[variant](format_csv(make_tree_rows()))), target="kind", **QUICK_OPTIONS
    )
    np.testing.assert_array_equal(model.theta, clean.theta)
    assert (report.score, report.baseline) == (1, 0.5)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (["# made by hand", "# a b y"], ("a", "b")),
        (["a a y"], ("a", "a.1")),
        (["# only a comment of several words"], ("column1", "column2")),
        ([], ("column1", "column2")),
    ],
)
def test_headers_of_aligned_columns(header, names):
    rows = [f"{a:7.2f} {b:7.2f}\t{y}" for (a, b, _), y in zip(X, Y, strict=True)]
    model, report = train_quickly(write_lines([*header, *rows]))
    assert (model.feature_names, report.training_rows + report.held_out_rows) == (names, 60)


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("kind,address,y", 'a{k},"1 Main St, Flat {k}\nTown, CA",{y}', ["kind", "address"]),
        ("kind;rgb;y", "a{k};255,{k},0;{y}", ["kind", "rgb"]),
        ("s1,s2,y", "0|{k},{k}|1,{y}", ["s1", "s2"]),
        ("# of rooms,x,y", "{k},{x},{y}", ["# of rooms", "x"]),
        (",0,1", "{i},{x},{y}", ["0"]),
        ("a\tb\ty", "{x}\t{tab}{k}\t{y}", ["a", "b"]),
        ("code,member,y", "{letter},{yes},{y}", ["code", "member"]),
    ],
)
def test_layouts_that_resemble_others_are_detected(header, row, names):
    cells = (
        {
            "i": i,
            "k": i % 3,
            "x": x,
            "y": "uv"[y - 1],
            "letter": "NF"[i % 2],
            "yes": "yes" * (i % 2),
            "tab": "\t" * (i == 7),
        }
        for i, (x, y) in enumerate(zip(X[:, 0], Y, strict=True))
    )
    _, report = train_quickly(write_lines([header, *(row.format(**each) for each in cells)]))
    assert (list(report.columns), report.classes) == (names, ["u", "v"])
    assert report.training_rows + report.held_out_rows == 60


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("comments", [["# exported,by cbp,today"], ["#a,b,c", "# d,2024,f"]])
def test_comment_as_wide_as_the_table_is_skipped_if_a_header_follows(comments, delimiter):
    lines = [*comments, "size,kind,y", "1.5,oak,u", "2.5,elm,v"]
    columns = read_columns([line.replace(",", delimiter) for line in lines])
    assert columns == {"size": ["1.5", "2.5"], "kind": ["oak", "elm"], "y": ["u", "v"]}


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (["1.5,ash,w", "2.5,oak,u"], {}),
        (["NA,ash,w", "2.5,oak,u"], {}),
        (["absent,ash,w", "2.5,oak,u"], {"missing": ["absent"]}),
        (["large,oak,w", "2.5,oak,u"], {}),
        (["large,ash,w", "small,oak,u"], {}),
    ],
)
def test_commented_header_keep_mask_if_a_data_row_follows(rows, options):
    columns = read_columns(["# size,kind,y", *rows], **options)
    assert list(columns) == ["size", "kind", "y"]
    assert columns["y"] == ["w", "u"]


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";"])
def test_backslash_escaped_quotes_of_r_are_unescaped(delimiter):
    texts = ['say "hi"', '12"', f'"a"{delimiter}b', 'C:\\temp\\"x"', "C:\\temp\\", "plain"]
    lines = [f'"note"{delimiter}"y"']
    for index, text in enumerate(texts, 1):
        escaped = text.replace('"', '\\"')  # write.table does not escape backslashes
        lines.append(delimiter.join([f'"{index}"', f'"{escaped}"', f"{index}.5"]))
    assert read_columns(lines)["note"] == texts


def test_backslash_before_a_standard_quote_is_an_ordinary_character():
    rows = [["path", "note"], ["C:\\temp\\", "a"], ['{"k": "\\"v\\""}', "b\\"], ['\\"', "c"]]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    columns = read_columns(text.getvalue().splitlines(), header=True)
    assert columns == {name: cells for name, *cells in zip(*rows, strict=True)}
