"""Validation of the schema that a model stores."""

import pytest

import cbp


@pytest.mark.parametrize(
    "column", [{"name": "a"}, {"name": "b", "fill": 0}, {"name": "a", "categories": ["x", "y"]}]
)
def test_invalid_preparation_raises(column):
    preparation = {"columns": [column], "layout": ["a"], "named": True, "first_index": 1}
    with pytest.raises(ValueError, match="preparation"):
        cbp.Model(cbp.Network([1, 1]), [0, 0], preparation=preparation)
