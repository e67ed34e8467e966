"""Run cibuildwheel's test commands from pyproject.toml with a Windows Python under Wine."""

import argparse
import os
import shlex
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path, PureWindowsPath

ROOT = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SETTINGS = PYPROJECT["tool"]["cibuildwheel"]


def list_requirements() -> list[str]:
    project = PYPROJECT["project"]
    extras = [project["optional-dependencies"][name] for name in SETTINGS["test-extras"]]
    groups = [project["dependencies"], *extras, SETTINGS["test-requires"]]
    return [requirement for group in groups for requirement in group]


def run_with_pipes(arguments: list[str], directory: str) -> None:
    """Run a command and relay its output. Under Wine, Python fails if a stream is a file."""
    with subprocess.Popen(
        arguments,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)


def run_test_commands(build_directory: Path) -> None:
    site_packages = build_directory / "python" / "Lib" / "site-packages"
    # Wine maps the root directory to drive Z.
    paths = [PureWindowsPath("Z:", build_directory, name) for name in ("package", "dependencies")]
    (site_packages / "cbp.pth").write_text("".join(f"{path}\n" for path in paths))
    python = ["wine", str(build_directory / "python" / "python.exe")]
    with tempfile.TemporaryDirectory() as directory:
        for name in SETTINGS["test-sources"]:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, os.path.join(directory, name))
        for command in SETTINGS["test-command"]:
            run_with_pipes([*python, "-m", *shlex.split(command)], directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument(
        "build_directory", nargs="?", type=Path, help="contains python, package and dependencies"
    )
    group.add_argument("--print-requirements", action="store_true", help="of the test commands")
    args = parser.parse_args()
    if args.print_requirements:
        print(*list_requirements(), sep="\n")
    else:
        run_test_commands(args.build_directory.resolve())


if __name__ == "__main__":
    main()
