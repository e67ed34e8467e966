"""Standalone code against plain loops on emulated Cortex-M cores: flash, stack and instructions.

It fails unless the outputs are within 1e-5 of `Model.predict`. Needs Debian's gcc-arm-none-eabi,
libnewlib-arm-none-eabi and qemu-system-arm.
"""

import argparse
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from c_loops import PROTOTYPE, format_array, format_loops

import cbp

# QEMU's board, and the compiler's options.
CORES = {
    "M4F": ("mps2-an386", ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]),
    "M0": ("microbit", ["-mcpu=cortex-m0"]),
}
ROW_COUNT = 64


def build_firmware(source: str, flags: list[str], directory: Path) -> int:
    """Link `source` into firmware.elf, and return its bytes of flash."""
    (directory / "net.c").write_text(source)
    subprocess.run(
        [
            *["arm-none-eabi-gcc", "-mthumb", *flags, "-Wall", "-Wextra", "-Werror", "-I."],
            *["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostartfiles"],
            *["--specs=nano.specs", "-T", Path(__file__).resolve().with_suffix(".ld")],
            *[Path(__file__).resolve().with_suffix(".c"), "net.c", "-lm", "-o", "firmware.elf"],
        ],
        cwd=directory,
        check=True,
    )
    sizes = subprocess.check_output(["arm-none-eabi-size", directory / "firmware.elf"])
    return sum(map(int, sizes.splitlines()[1].split()[:2]))


def run_firmware(board: str, directory: Path) -> np.ndarray:
    """Return the words that firmware.elf prints."""
    command = ["qemu-system-arm", "-M", board, "-display", "none", "-nic", "none", "-semihosting"]
    command += ["-icount", "shift=4", "-kernel", directory / "firmware.elf"]
    output = subprocess.run(command, capture_output=True, check=True, timeout=60, text=True).stderr
    return np.array([int(line, 16) for line in output.splitlines() if len(line) == 8], np.uint32)


def compare_model(model: cbp.Model, core: str, optimization: str, directory: Path) -> list[str]:
    """Return a row of the table, without its label. The loops' figures are in parentheses."""
    board, flags = CORES[core][0], [*CORES[core][1], optimization]
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, model.input_count), np.float32)
    X[:8] *= 10  # saturates the units
    expected = model.predict(X).ravel()
    (directory / "rows.h").write_text(
        f"enum {{ ROW_COUNT = {ROW_COUNT}, INPUT_COUNT = {model.input_count}, "
        f"OUTPUT_COUNT = {model.net.sizes[-1]} }};\n{format_array('rows', X)}"
    )
    model.export(directory / "net.h", prefix="model", standalone=True)
    sources = [
        f'#include "net.h"\n{PROTOTYPE} {{ return model_predict_row(x, y); }}',
        format_loops(model, is_input_major=False),
    ]
    empty_size = build_firmware(f"{PROTOTYPE} {{ return x == y; }}", flags, directory)
    results = []
    for source in sources:
        flash_size = build_firmware(source, flags, directory) - empty_size
        words = run_firmware(board, directory)
        error = np.abs(words[:-2].view(np.float32) - expected).max()
        if not error <= 1e-5:
            raise SystemExit(f"the outputs on the {core} differ from Python's by {error}")
        results.append((f"{flash_size:,}", f"{words[-2]:,}", f"{words[-1]:,}", f"{error:.0e}"))
    return [f"{standalone} ({loops})" for standalone, loops in zip(*results, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["8-20-3", "16-32-32-4"], help="layer sizes")
    print("| Layers | Core | Option | Flash, bytes | Stack, bytes | Instructions | Largest error |")
    print("| --- | --- | --- |" + " ---: |" * 4)
    for shape, core, option in itertools.product(parser.parse_args().shapes, CORES, ["-Os", "-O2"]):
        net = cbp.Network(list(map(int, shape.split("-"))), "tanh", "squared_error")
        model = cbp.Model(net, net.init(seed=0), dtype="float32")
        with tempfile.TemporaryDirectory() as directory:
            cells = compare_model(model, core, option, Path(directory))
        print(f"| {shape} | {core} | `{option}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
