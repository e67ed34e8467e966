import os
import signal
from pathlib import Path

import pytest

import cbp


@pytest.fixture(scope="session")
def data_dir():
    """The directory of reference data sets, which are not part of the project."""
    directory = os.environ.get("CBP_DATA_DIR")
    if not directory:
        pytest.skip("CBP_DATA_DIR does not name the directory of reference data")
    return Path(directory)


@pytest.fixture(params=cbp.info()["isas"])
def isa(request):
    """Runs a test once on each instruction set that this CPU has."""
    previous_isa = cbp.info()["isa"]
    cbp._core.set_isa(request.param)
    yield request.param
    cbp._core.set_isa(previous_isa)


@pytest.fixture(scope="session", autouse=True)
def restore_sigint_handler():
    """A shell starts background jobs with SIGINT ignored, so tests of Ctrl-C would hang."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
