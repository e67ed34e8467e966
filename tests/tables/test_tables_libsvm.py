"""LIBSVM files."""

import json

import pytest
import scipy.io
import scipy.sparse
from table_support import run_command, train_quickly, write_csv, write_lines

import cbp
from cbp._cli import main

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_sparse_rows_are_trained_on_and_predicted(capsys):
    pytest.importorskip("sklearn")
    write_csv("".join(f"{'+-'[i % 2]}1 {i % 2 + 1}:1 {i + 3}:0.5\n" for i in range(60)), "d.svm")
    assert json.loads(run_command(capsys, "train d.svm -o m.npz --json").out)["score"] == 1
    out, err = run_command(capsys, "predict m.npz " + write_csv("0 1:1 900:1\n0 2:1\n", "new.svm"))
    assert out.split() == ["prediction", "+1", "-1"] and "unknown index: 1" in err


def test_only_used_indices_become_inputs(capsys):
    lines = [f"{i % 2} {1 + i % 2}:1 {2**20 - i}:0.5" for i in range(60)]
    model, report = train_quickly(write_lines(lines, "t.svm"))
    assert (model.net.sizes[0], report.score, model.feature_names[-1]) == (62, 1, "x1048576")
    wide = scipy.sparse.csr_array(([1.0, 1.0], ([0, 1], [1, 0])), (2, 2**20))
    assert model.predict(wide).tolist() == [1, 0]
    model.save("m.npz")
    main(["predict", "m.npz", write_lines(["0 1:1", "0 0:1"], "new.svm"), "--index-base", "0"])
    assert capsys.readouterr().out.split() == ["prediction", "1", "0"]


@pytest.mark.parametrize(
    ("line", "flags", "expected"),
    [
        ("0 0:1 2:1", [], 101),
        ("0 1:1 3:1", [], 101),
        ("0 2:1", ["--index-base=1"], 10),
        ("0 2:1", [], None),
    ],
)
def test_ambiguous_index_base_needs_the_flag(line, flags, expected, capsys):
    cbp.Model(cbp.Network([3, 1], loss="squared_error"), [0, 1, 10, 100]).save("m.npz")
    status = main(["predict", "m.npz", write_lines([line], "new.svm"), "--json", *flags])
    out, err = capsys.readouterr()
    assert (None if status else json.loads(out)["predictions"][0]) == expected
    assert ("--index-base" in err) == (expected is None)
