"""`cbp train`."""

import json
import re
import sys

import pytest
from table_support import make_tree_rows, run_command, write_csv

from cbp._cli import main
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train absent.csv", "error: absent.csv: No such file"),
        ("train book.xlsx", "cannot read book.xlsx: it is truncated or corrupt"),
        ("train data.csv -o other.csv", "-o names the model"),
        ("train data.csv --quantile 0.9", "needs --loss quantile"),
        ("train infinite.csv", "'inf' is not a finite number"),
    ],
)
def test_user_error_is_reported_in_one_line(line, cause, capsys):
    write_csv(make_tree_rows())
    write_csv(make_tree_rows(("1", "inf")), "infinite.csv")
    write_csv("PK\3\4", "book.xlsx")
    (message,) = run_command(capsys, line, 1).err.splitlines()
    assert cause in message


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    out, err = run_command(capsys, f"train {write_csv(make_tree_rows())} --members 1 --json")
    assert json.loads(out)["score"] == 1
    assert ("Choosing l2" in err) == ("it/s" in err) == is_terminal


@pytest.mark.parametrize("target", ["kind", "width"])
def test_plot_flag_writes_a_png(target, capsys, tmp_path):
    pytest.importorskip("matplotlib")
    run_command(
        capsys, f"train {write_csv(make_tree_rows())} --target {target} -o m.npz --l2 1 --plot"
    )
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("subcommand", ["train", "bench"])
def test_help_lists_every_registered_activation_and_loss(subcommand, capsys):
    with pytest.raises(SystemExit):
        main([subcommand, "--help"])
    assert {*ACTIVATION_TABLE, *LOSS_TABLE} <= set(re.findall(r"\w+", capsys.readouterr().out))
