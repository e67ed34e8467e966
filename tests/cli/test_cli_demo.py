"""`cbp demo`."""

import re
import sys

import pytest

import cbp
from cbp._cli import demo, main


def test_demo_writes_its_figures(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert main(["demo", "--output", str(tmp_path / "new" / "directory")]) == 0
    out = capsys.readouterr().out
    first, _, _, second, trained, held_out = map(float, re.findall(r"([\d.]+)%", out))
    assert first > 94 and second > 99.8
    assert 88 < held_out < trained - 3
    assert cbp.info()["isa"] in out
    figure_paths = list((tmp_path / "new" / "directory").iterdir())
    assert len(figure_paths) == 4
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in figure_paths)


def test_demo_rejects_an_invalid_directory_before_training(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    (tmp_path / "file").touch()
    assert main(["demo", "--output", str(tmp_path / "file")]) == 1
    out, err = capsys.readouterr()
    assert not out and "--output" in err


def test_demo_runs_without_matplotlib(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.setattr(demo, "_RUNS", [(l2, 2) for l2, _ in demo._RUNS])
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert "[plot]" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
