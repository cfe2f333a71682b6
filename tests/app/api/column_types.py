"""Two-valued columns of every type that a frame can have, and a network learned from each."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl

import gbndsl

CAUSE = np.array([1] * 50 + [0] * 50)
EFFECT = np.array([1] * 45 + [0] * 45 + [1] * 10)  # P(1 | 1) = 0.9, P(1 | 0) = 0.2, P(1) = 0.55
DAYS = [dt.datetime(2020, 1, 31), dt.datetime(2020, 7, 1, 12)]
PAIRS = {
    "bool": pd.Series([False, True]),
    "boolean": pd.Series([False, True], dtype="boolean"),
    "int8": pd.Series([-1, 7], dtype="int8"),
    "uint64": pd.Series([1, 2], dtype="uint64"),
    "Int64": pd.Series([0, 1], dtype="Int64"),
    "whole floats": pd.Series([0.0, 1.0]),
    "floats": pd.Series([0.1, 2.5]),
    "float32": pd.Series([0.1, 0.7], dtype="float32"),
    "Float32": pd.Series([0.1, 0.7], dtype="Float32"),
    "text": pd.Series(['say "no"', " it's `so` "]),
    "digits": pd.Series(["01", "02"]),
    "objects": pd.Series([Decimal("1.50"), (1, 2)]),
    "category": pd.Series(pd.Categorical([3, 1], categories=[3, 1], ordered=True)),
    "intervals": pd.Series(pd.cut([1, 9], 2)),
    "times": pd.Series(DAYS).astype("datetime64[ns]"),
    "zoned": pd.Series(DAYS).dt.tz_localize("Europe/Paris"),
    "dates": pd.Series([day.date() for day in DAYS]),
    "durations": pd.Series(pd.to_timedelta([1, 2], unit="D")),
    "periods": pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
    "polars bool": pl.Series([False, True]),
    "polars uint": pl.Series([3, 200], dtype=pl.UInt8),
    "polars huge": pl.Series([2**60, 2**60 + 1], dtype=pl.UInt64),
    "polars float32": pl.Series([0.1, 0.7], dtype=pl.Float32),
    "polars text": pl.Series(["1", "2"]),
    "polars enum": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
    "polars category": pl.Series(["low", "high"], dtype=pl.Categorical),
    "polars dates": pl.Series(DAYS).dt.date(),
    "polars times": pl.Series(DAYS),
    "polars zoned": pl.Series(DAYS).dt.replace_time_zone("Europe/Paris"),
}


def frame_of(pair):
    if isinstance(pair, pl.Series):
        return pl.DataFrame({"a": pair.gather(CAUSE), "b": pair.gather(EFFECT)})
    return pd.DataFrame({"a": pair.array.take(CAUSE), "b": pair.array.take(EFFECT)})


def learned(frame, **options):
    types = dict.fromkeys(frame.columns, "discrete")
    return gbndsl.learn(frame, prior=0, types=types, **options)
