"""Tests of the documentation: its Python examples run, and its references are complete."""

import re
from pathlib import Path

import pytest

import cbp
from cbp._cli import main

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if PYTHON_BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """The code blocks of a page share one namespace and one working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # The padding makes the line numbers in a traceback match the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)


def test_api_reference_includes_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    documented_names = set(re.findall(r"^\.\. auto\w+:: cbp\.([a-zA-Z]\w*)", text, re.MULTILINE))
    estimator_names = {"MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"}
    assert documented_names == {*cbp.__all__, *estimator_names, "Report", "train"}


def test_command_reference_includes_every_command(capsys):
    main([])
    commands = re.search(r"\{([a-z,-]+)\}", capsys.readouterr().out)[1].split(",")
    text = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\{command-help\} (\S+)", text)) == set(commands)
