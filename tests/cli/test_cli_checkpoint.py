"""`cbp train --checkpoint`."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from cbp._cli import main

pytest.importorskip("pyarrow")

TRAIN = ["train", "data.csv", "--layers", "8", "--solver", "adam", "--max-iter", "30"]
RESUMABLE = [*TRAIN, "--checkpoint", "fit.ckpt", "-o", "model.npz"]
# The command, with a checkpoint after every epoch, hanging in the seventh.
HANGING_SCRIPT = """
import functools, pathlib, sys, time
import cbp, cbp._cli

def hang(state):
    if state.nit == 7:
        pathlib.Path("hanging").touch()
        time.sleep(60)

cbp.train = functools.partial(cbp.train, checkpoint_interval=0, callback=hang)
cbp._cli.main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def write_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).standard_normal((100, 2))
    np.savetxt("data.csv", np.c_[X, X.prod(axis=1)], delimiter=",", header="a,b,y", comments="")


def test_the_same_command_resumes_after_a_kill_and_is_idempotent(capsys):
    with subprocess.Popen([sys.executable, "-c", HANGING_SCRIPT, *RESUMABLE]) as process:
        while process.poll() is None and not Path("hanging").exists():
            time.sleep(0.01)
        process.kill()
    with np.load("fit.ckpt") as saved:
        assert len(saved["history"]) == 7
    assert main([*TRAIN, "-o", "uninterrupted.npz"]) == 0
    report = capsys.readouterr().out
    for _ in range(2):
        assert main(RESUMABLE) == 0
        assert Path("model.npz").read_bytes() == Path("uninterrupted.npz").read_bytes()
        assert capsys.readouterr().out == report


def test_another_command_does_not_modify_the_checkpoint(capsys):
    assert main(RESUMABLE) == 0
    original = Path("fit.ckpt").read_bytes()
    assert main([*RESUMABLE, "--learning-rate", "0.5"]) == 1
    assert "fit.ckpt is the checkpoint of another fit" in capsys.readouterr().err
    assert Path("fit.ckpt").read_bytes() == original


@pytest.mark.parametrize(
    ("name", "message"),
    [("data.csv", "is an input"), ("model.npz", "two outputs"), ("notes", "not a cbp checkpoint")],
)
def test_no_other_file_is_overwritten(capsys, name, message):
    Path("notes").write_text("keep")
    original = {path: path.read_bytes() for path in Path().iterdir()}
    assert main([*TRAIN, "-o", "model.npz", "--checkpoint", name]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == original
