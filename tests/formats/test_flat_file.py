"""The .cbp file in Python. tests/core/test_c_models.py reads it from C."""

import io
import struct
import zlib

import numpy as np
import pytest
from models import assert_same_model, make_all_models, make_indicator_model, make_model

import cbp
from cbp._formats import _flat_file


def update_checksum(content):
    return content[:8] + struct.pack("<I", zlib.crc32(content[12:])) + content[12:]


def replace_bytes(content, offset, data):
    return update_checksum(content[:offset] + data + content[offset + len(data) :])


@pytest.fixture
def content(tmp_path):
    make_all_models("float32")["ensemble_poisson"].export(tmp_path / "model.cbp")
    return (tmp_path / "model.cbp").read_bytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_whole_model_round_trips(tmp_path, dtype):
    dates = np.array(["2020-01-01", "2021-02-03"], "datetime64[D]")
    named = make_model([2, 2], classes=dates, feature_names=["\ud800", ""], target_name="y")
    for model in [*make_all_models(dtype).values(), make_indicator_model(), named]:
        model.export(tmp_path / "model.cbp")
        assert_same_model(cbp.load(tmp_path / "model.cbp"), model)


def test_version_1_has_not_changed(tmp_path):
    net = cbp.Network([1, 1, 1], "relu", "logistic")
    cbp.Model(net, [1, 2, 3, 4], classes=["n", "y"], x_scale=4).export(tmp_path / "model.cbp")
    content = (tmp_path / "model.cbp").read_bytes()
    expected = struct.pack(
        "<IQd8i Q3i4x Qi4x QB7x Q4d Q2d 5Q Q3I4s Qd 2Q",
        *(1, len(content), 1.0, 0, 64, 3, 1, 1, 2, 0, 0),
        *(12, 1, 1, 1, 4, 2, 1, 2, 32, 1, 2, 3, 4, 16, 0, 0.25, 0, 0, 0, 0, 0),
        *(16, 12, 14, 16, b"n\0y\0", 8, 4, 0, 0),
    )
    assert content.startswith(b"\x89CBP\r\n\x1a\n")
    assert content[12:].startswith(expected)
    assert content == update_checksum(content)


def test_bytes_after_the_file_are_ignored(content):
    assert_same_model(cbp.load(io.BytesIO(content + b"\xff" * 9)), cbp.load(io.BytesIO(content)))


def test_truncation_and_bit_flips_are_detected(tmp_path, content):
    for size in range(8, len(content), 7):
        with pytest.raises(ValueError, match="truncated"):
            cbp.load(io.BytesIO(content[:size]))
    for index in range(8, len(content)):
        damaged = bytearray(content)
        damaged[index] ^= 1 << index % 8
        with pytest.raises(ValueError, match=r"checksum|truncated"):
            cbp.load(io.BytesIO(damaged))
    for data, message in {b"": "empty", b"hello": "not a .cbp file", content[:3]: "trunc"}.items():
        (tmp_path / "other.cbp").write_bytes(data)
        with pytest.raises(ValueError, match=rf"other\.cbp.*{message}"):
            cbp.load(tmp_path / "other.cbp")


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (12, 2, "newer format version 2"),
        (12, 0, "no valid version"),
        (32, 2, "header does not match"),
        (44, 0, "theta section has"),
        (68, 1, "sizes section declares"),
        (72, 6, "sizes section does not match"),
        (128, 0x7FC00000, "theta.*finite"),
    ],
)
def test_invalid_fields_are_named(content, offset, value, message):
    with pytest.raises(ValueError, match=message):
        cbp.load(io.BytesIO(replace_bytes(content, offset, struct.pack("<I", value))))


def test_an_unknown_section_is_rejected(content):
    extended = replace_bytes(content + bytes(8), 16, struct.pack("<Q", len(content) + 8))
    with pytest.raises(ValueError, match="needs a newer cbp"):
        cbp.load(io.BytesIO(extended))


@pytest.mark.parametrize(
    ("limit", "message"),
    [("_MAX_STRING_BYTES", "feature_names needs 1,015 bytes"), ("MAX_HEADER_BYTES", "of JSON")],
)
def test_limits_are_named_at_export(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(_flat_file, limit, 1000)
    with pytest.raises(ValueError, match=message):
        make_model([2, 2], feature_names=["a" * 1000, "b"]).export(tmp_path / "model.cbp")
    assert not list(tmp_path.iterdir())
