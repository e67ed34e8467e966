"""The `cbp` command: dispatch, error reporting and output checks."""

import pytest
from problems import run_cbp
from table_support import QUICK_OPTIONS, make_tree_rows, run_command, write_csv

import cbp
from cbp._cli import main

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_version():
    process = run_cbp("--version")
    assert (process.returncode, process.stdout) == (0, f"cbp {cbp.info()['version']}\n")


def test_no_subcommand_prints_the_help(capsys):
    assert main([]) == 0
    assert {"demo", "bench", "info"} <= set(capsys.readouterr().out.split())


def test_an_unknown_flag_refers_to_the_help_of_its_command(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "table.csv", "--standalone"])
    assert "arguments: --standalone (see cbp train --help)" in capsys.readouterr().err


def test_info(capsys):
    assert main(["info"]) == 0
    assert f"isa: {cbp.info()['isa']}" in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["dmeo"], "dmeo"), (["demo", "--seed", "x"], "--seed"), (["demo", "--seed=-1"], "--seed")],
)
def test_invalid_argument_is_reported_in_one_line(arguments, cause):
    process = run_cbp(*arguments)
    assert process.returncode != 0
    (line,) = process.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "line",
    ["train data.csv -o ./data.csv", "predict m.npz data.csv -o m.npz", "export m.mat m.mat"],
)
def test_output_cannot_replace_an_input(line, capsys, tmp_path):
    model, _ = cbp.train(write_csv(make_tree_rows()), **QUICK_OPTIONS)
    model.save("m.npz")
    model.export("m.mat")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "is an input" in run_command(capsys, line, 1).err
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
