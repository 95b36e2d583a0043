from collections import deque
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import geodist as gd


def nested_values():
    looped, mapping = [], {}
    looped += [looped, looped]
    mapping["a"] = mapping
    return [looped, [mapping], [1, looped], reduce(lambda inner, _: [inner], range(20_000), [1])]


def in_array(value):
    array = np.empty(1, object)
    array[0] = value
    return array


@pytest.mark.parametrize(
    "call",
    [
        lambda db, value: db["t"].lookup(value),
        lambda db, value: db["t"].lookup(iter(value)),
        lambda db, value: db["t"].lookup(deque(value)),
        lambda db, value: db["t"].lookup([(value,)]),
        lambda db, value: db["t"].lookup({"a": value}),
        lambda db, value: db["t"].lookup(in_array(value)),
        lambda db, value: db["t"].lookup(pd.DataFrame({"a": in_array(value)})),
        lambda db, value: gd.col("a").isin(value),
        lambda db, value: db["t"].filter("a IN ?", [value]),
        lambda db, value: db.sql("SELECT $x AS x", {"x": value}),
    ],
)
def test_values_that_are_nested_without_end_are_refused(db, call):
    db.create_table("t", pa.table({"a": [1]}), partition=gd.Hash("a", 2))
    for value in nested_values():
        with pytest.raises(gd.GeodistError, match="nested too deeply"):
            call(db, value)
