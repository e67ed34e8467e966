"""A write preserves the file's access rights, and an unwritable output is rejected early."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from c_support import run
from problems import get_python_output

from cbp._cli import main
from cbp._util._atomic import atomic_write

pytestmark = pytest.mark.skipif(not hasattr(os, "listxattr"), reason="needs Linux")
needs_root = pytest.mark.skipif(getattr(os, "geteuid", int)() != 0, reason="chown needs root")
USER, GROUP = 12345, 23456


@pytest.fixture
def path():
    """A file in a directory that other users can access, unlike tmp_path."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        (path := Path(directory, "model.npz")).write_bytes(b"old contents")
        yield path


def write_new(path):
    with atomic_write(path) as file:
        file.write(b"new")


def run_as_user(code):
    setup = "import os, cbp._util._atomic as a\n"
    setup += f"os.setgroups([]); os.setgid({GROUP}); os.setuid({USER})"
    return get_python_output(f"{setup}\n{code}")


@needs_root
def test_owner_group_and_mode_are_preserved(path):
    os.chown(path, USER, GROUP)
    path.chmod(0o2660)
    write_new(path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (USER, GROUP, 0o2660)


@pytest.mark.skipif(not shutil.which("setfacl"), reason="setfacl is not installed")
@pytest.mark.parametrize("on_directory", [False, True])
def test_acl_is_preserved_and_not_inherited(path, on_directory):
    entry, target = (f"d:u:{USER}:rw", path.parent) if on_directory else (f"u:{USER}:rw", path)
    run("setfacl", "-m", entry, target)
    before = run("getfacl", path)
    write_new(path)
    assert (run("getfacl", path), path.read_bytes()) == (before, b"new")


def test_a_hard_link_shows_the_new_contents(path):
    (link := path.with_name("link")).hardlink_to(path)
    with pytest.raises(KeyError), atomic_write(path) as file:
        file.write(b"partial")
        raise KeyError
    assert link.read_bytes() == b"old contents"
    write_new(path)
    assert link.read_bytes() == b"new"
    assert sorted(os.listdir(path.parent)) == ["link", "model.npz"]


@needs_root
@pytest.mark.parametrize("directory_mode", [0o777, 0o555], ids=["writable", "read-only"])
def test_a_member_of_the_group_writes_another_users_file(path, directory_mode):
    os.chown(path, 0, GROUP)
    path.chmod(0o664)
    path.parent.chmod(directory_mode)
    run_as_user(f"with a.atomic_write({str(path)!r}) as file: file.write(b'new' * 9)")
    assert (path.read_bytes(), path.stat().st_uid) == (b"new" * 9, 0)
    assert os.listdir(path.parent) == [path.name]


@needs_root
@pytest.mark.parametrize("name", ["model.npz", "new.npz"])
def test_unwritable_path_is_rejected(path, name):
    path.parent.chmod(0o555)
    target = str(path.with_name(name))
    code = f"try: a.require_writable({target!r})\nexcept PermissionError as e: print(e.filename)"
    assert run_as_user(code) == target


@pytest.mark.parametrize(
    ("flag", "output", "message"),
    [
        ("-o", "cbp.h", "needs another name"),
        ("-o", "/proc/model.npz", "cannot write /proc/model.npz"),
        ("-o", "missing/model.npz", "its directory does not exist"),
        ("-o", "missing/", "Is a directory"),
        ("-o", 300 * "m" + ".npz", "too long"),
        ("--checkpoint", "/proc/fit.ckpt", "cannot write"),
        ("--plot", "/proc/fit.png", "cannot write"),
    ],
)
def test_train_rejects_an_invalid_output_before_the_fit(
    tmp_path, monkeypatch, capsys, flag, output, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cbp._train.train", lambda *_, **__: pytest.fail("the fit started"))
    assert main(["train", "data.csv", flag, output]) == 1
    assert message in capsys.readouterr().err
    assert not os.listdir(tmp_path)
