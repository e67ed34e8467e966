"""`cbp bench`."""

import pytest
from problems import run_cbp

import cbp
from cbp._cli import main


def test_bench_prints_the_machine_and_a_result_row():
    process = run_cbp("bench", "30:4-5-3", "--dtype", "float32", "--seconds", "0.001")
    assert process.returncode == 0, process.stderr
    assert cbp.info()["isa"] in process.stdout
    assert "BLAS: " in process.stdout
    row = process.stdout.splitlines()[-1].strip("|").split("|")
    shape, dtype, numpy, fused, speedup, error = (cell.strip() for cell in row)
    assert (shape, dtype) == ("30, 4-5-3", "float32")
    ratio = float(numpy) / float(fused)
    assert float(speedup.rstrip("x")) == pytest.approx(ratio, rel=0.02, abs=0.1)
    assert float(error) < 1e-5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["400-25-10"], "5000:400-25-10"),
        (["0:4-3"], "positive"),
        (["99999999999:4-3"], "limit"),
        (["--seconds", "nan"], "--seconds"),
        (["--loss", "hinge"], "hinge"),
    ],
)
def test_bench_rejects_invalid_arguments(arguments, cause):
    process = run_cbp("bench", *arguments)
    assert process.returncode != 0
    assert cause in process.stderr
    assert "Traceback" not in process.stderr


def test_backend_disagreement_is_reported_in_one_line(monkeypatch, capsys):
    monkeypatch.setattr(
        "cbp._objectives._numpy_backend.NumpyBackend.evaluate", lambda _, x, *rest: (1.0, x)
    )
    assert main(["bench", "30:4-5-3"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "on 30, 4-5-3 in float64, the fused pass disagrees" in line


@pytest.mark.parametrize(("limit", "counts"), [(1, []), (6, [2, 4, 6])])
def test_scaling_has_a_column_for_each_thread_count(monkeypatch, capsys, limit, counts):
    monkeypatch.setattr("cbp._cli.bench.info", lambda: {"threads": limit})
    monkeypatch.setattr(
        "cbp._bench.time_calls", lambda calls, seconds: {n: 1 / int(n) for n in calls}
    )
    assert not main(["bench", "30:4-5-3", "--scaling", "--dtype", "float32"])
    header, _, row = capsys.readouterr().out.splitlines()[-3:]
    assert [cell.strip() for cell in header.split("|")[4:-1]] == [f"{n} threads" for n in counts]
    assert [cell.strip() for cell in row.split("|")[4:-1]] == [f"{n}.0x, 100%" for n in counts]
