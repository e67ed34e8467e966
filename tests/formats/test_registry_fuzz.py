"""For any file, `cbp.load` returns a usable model or raises ValueError, within a memory limit.

Most mutations have valid checksums, so that they reach the parsers. For a long run, set other
seeds: CBP_SEEDS=3000:100000 pytest tests/formats/test_registry_fuzz.py
"""

import contextlib
import io
import json
import random
import struct
import sys
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from models import make_all_models
from problems import get_python_output, get_seeds

import cbp

NUMBERS = [0, 1, 5, 9, 14, 15, 255, 2**16, 2**24, 2**28, 2**31 - 1, 2**31, 2**32 - 1]
VALUES = [
    *(None, True, -1, 0, 2**24, 2**64, 10**400, 0.5, 1e308, float("nan"), "", "relu", "softmax"),
    *("str", "object", "uint8", "float16", "datetime64[D]", "datetime64[x]", "theta", "\ud800"),
    *([], {}, [[]], [None], ["a", "a"], [2**24, 100], [1] * 5000, {"self": 1}, "x" * 10_000),
]


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        offset = rng.randrange(min(len(content), rng.choice([80, 10**6])) + 1)
        match rng.randrange(6):
            case 0 | 1:
                content[offset : offset + 1] = rng.randbytes(1)
            case 2 | 3:
                content[offset & -4 : (offset & -4) + 4] = struct.pack("<I", rng.choice(NUMBERS))
            case 4:
                content[offset : offset + 1] = rng.choice(
                    [b"9" * 12, b"-1", b"(", b"O", b"0,", b"V"]
                )
            case 5:
                del content[offset : offset + rng.choice([1, 8, 10**6])]
    return bytes(content)


def mutate_json(rng, value):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_json(rng, value[key])
    return value


def mutate_npz(rng, content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, stream = rng.choice(list(members)), io.BytesIO()
    if rng.random() < 0.5:
        members[name] = mutate_bytes(rng, members[name])
    else:
        header = mutate_json(rng, json.loads(np.load(io.BytesIO(members["header.npy"])).item()))
        np.save(stream, json.dumps(header).encode())
        members["header.npy"] = stream.getvalue()
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return stream.getvalue()


def mutate_mat(rng, content):
    """After a preamble, each variable is a tag (type 15, length) and a zlib stream."""
    variables, offset = [], 128
    while offset < len(content):
        end = offset + 8 + struct.unpack_from("<I", content, offset + 4)[0]
        variables.append(zlib.decompress(content[offset + 8 : end]))
        offset = end
    if rng.random() < 0.3:
        del variables[0]  # cbp's header, which Octave's own files lack
    index = rng.randrange(len(variables))
    variables[index] = mutate_bytes(rng, variables[index])
    if rng.random() < 0.5:
        variables = [struct.pack("<II", 15, len(z)) + z for z in map(zlib.compress, variables)]
    return content[:128] + b"".join(variables)


def mutate_flat_file(rng, content):
    """Each section has an 8-byte size and is padded to 8 bytes. The last one is the JSON header."""
    sections, offset = [], 64
    while offset < len(content):
        (size,) = struct.unpack_from("<Q", content, offset)
        sections.append(content[offset + 8 : offset + 8 + size])
        offset += 8 + size + -size % 8
    index = rng.randrange(len(sections))
    match rng.randrange(4):
        case 0:
            sections[-1] = json.dumps(mutate_json(rng, json.loads(sections[-1]))).encode()
        case 1 | 2:
            sections[index] = mutate_bytes(rng, sections[index])
    body = content[24:64] + b"".join(
        struct.pack("<Q", len(data)) + data + bytes(-len(data) % 8) for data in sections
    )
    if body == content[24:]:
        body = mutate_bytes(rng, body)
    checked = content[12:16] + struct.pack("<Q", 24 + len(body)) + body
    return content[:8] + struct.pack("<I", zlib.crc32(checked)) + checked


def run_fuzzer(directory):
    """Return the numbers of loaded and of rejected files."""
    from limits import limit_memory_growth

    originals, outcomes = [], [0, 0]
    for model in make_all_models("float32").values():
        model.save(npz := Path(directory, "model.npz"))
        model.export(mat := Path(directory, "model.mat"))
        model.export(flat := Path(directory, "model.cbp"))
        mutators = {npz: mutate_npz, mat: mutate_mat, flat: mutate_flat_file}
        originals += [(path, path.read_bytes(), mutate) for path, mutate in mutators.items()]
    with limit_memory_growth(200 << 20), warnings.catch_warnings(action="ignore"):
        for seed in get_seeds(3000):
            rng = random.Random(seed)
            path, content, mutate = rng.choice(originals)
            path.write_bytes((mutate_bytes if rng.random() < 0.2 else mutate)(rng, content))
            try:
                model = cbp.load(path)
            except Exception as error:
                if not (isinstance(error, ValueError) and str(path) in str(error)):
                    error.add_note(f"CBP_SEEDS={seed}:{seed + 1}")
                    raise
                outcomes[1] += 1
                continue
            if model.input_count < 10_000:  # an encoding may ignore any number of inputs
                with contextlib.suppress(OverflowError):  # a mutated weight may overflow
                    assert len(model.predict(np.ones((2, model.input_count)))) == 2
            outcomes[0] += 1
    return outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_mutated_files_load_or_are_rejected(tmp_path):
    code = (
        f"from formats.test_registry_fuzz import run_fuzzer; print(*run_fuzzer({str(tmp_path)!r}))"
    )
    output = get_python_output(code)
    loaded, rejected = map(int, output.split())
    print(f"{loaded} loaded, {rejected} rejected")
    assert 0 < loaded < rejected
