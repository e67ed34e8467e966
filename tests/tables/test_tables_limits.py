"""Limits on the column count and the decompressed size."""

import lzma
from pathlib import Path

import numpy as np
import pytest
from table_support import count_rows, write_lines

from cbp._tables import _limits

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_exceeding_the_column_or_decompression_limit_raises(monkeypatch):
    with pytest.raises(ValueError, match="columns exceed the limit"):
        count_rows(write_lines(["1," * 200_000 + "1"] * 3))
    monkeypatch.setattr(_limits, "_ALWAYS_ALLOWED_BYTES", 1000)
    Path("t.xz").write_bytes(lzma.compress(b"0,0\n" * 10**6))
    np.savez_compressed("t.npz", X=np.zeros((10**6, 2)))
    for name in ("t.xz", "t.npz"):
        with pytest.raises(ValueError, match="decompressed size exceeds the limit"):
            count_rows(name)
