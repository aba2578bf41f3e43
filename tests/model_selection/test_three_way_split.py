import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.model_selection import train_validation_test_split as split


@given(st.lists(st.integers(1, 60), min_size=3, max_size=6), st.integers(0, 99))
def test_stratified_parts_cover_the_rows_in_proportion(counts, seed):
    y = np.repeat(np.arange(len(counts)), counts)
    parts = split(np.arange(len(y)), stratify=y, random_state=seed)
    assert_array_equal(np.sort(np.concatenate(parts)), np.arange(len(y)))
    assert len(parts[1]) == len(parts[2]) == max(round(0.2 * len(y)), 1)
    for part in parts:
        share = np.array(counts) * len(part) / len(y)
        assert np.abs(np.bincount(y[part], minlength=len(counts)) - share).max() < 1


@pytest.mark.parametrize("counts", [(2, 48), (3, 1, 7, 39), (1,) * 5 + (15,)])
@pytest.mark.parametrize("sizes", [(0.2, 0.2), (0.3, 0.1)])
@pytest.mark.parametrize("rows", [1, 2], ids=["rows", "subjects"])
def test_each_class_has_its_exact_share_on_average(counts, sizes, rows):
    y = np.repeat(np.arange(len(counts)), counts).repeat(rows)
    options = dict(zip(["validation_size", "test_size"], sizes, strict=True))
    options |= {"stratify": y, "groups": None if rows == 1 else np.arange(len(y)) // rows}
    found = [
        [np.bincount(part, minlength=len(counts)) for part in split(y, random_state=s, **options)]
        for s in range(150)
    ]
    expected = np.outer([1 - sum(sizes), *sizes], counts)
    assert np.abs(np.mean(found, axis=0) / rows - expected).max() < 0.15  # 3.7 standard errors


def test_without_shuffling_the_test_gets_the_odd_case():
    ill = np.arange(50) < 2
    assert [part.sum() for part in split(ill, stratify=ill, shuffle=False)] == [1, 0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_subjects_stay_whole_and_a_rare_class_reaches_every_part(seed, rng):
    groups = rng.permutation(np.repeat(np.arange(30), rng.integers(5, 20, 30)))
    y = (groups < 5) & (np.arange(len(groups)) % 2 == 0)
    found = split(groups, y, groups=groups.astype(str), stratify=y, random_state=seed)
    subjects = [set(part) for part in found[:3]]
    assert list(map(len, subjects)) == [18, 6, 6]
    assert len(set.union(*subjects)) == 30
    assert sum(map(len, found[:3])) == len(groups)
    assert all(part.any() for part in found[3:])


def test_each_array_keeps_its_kind_and_its_rows():
    rows = np.arange(10)
    frame = pd.DataFrame({"a": rows}, index=rows[::-1])
    arrays = rows, frame, pl.DataFrame({"a": rows}), sparse.coo_array(rows[:, None]), list(rows)
    found = split(*arrays, validation_size=3, test_size=1, random_state=0)
    assert list(map(len, found[:3])) == [6, 3, 1]
    for part in range(3):
        expected, pandas, polars, compressed, listed = found[part::3]
        for values in pandas["a"], polars["a"], compressed.toarray().ravel(), listed:
            assert_array_equal(values, expected)
    assert_array_equal(split(rows, validation_size=3, test_size=1, random_state=0)[0], found[0])


def test_without_shuffling_the_last_are_tested():
    assert split([*"abcde"], shuffle=False) == [[*"abc"], ["d"], ["e"]]
    groups = [*"zzymm"]
    assert split(groups, groups=groups, shuffle=False) == [["z", "z"], ["y"], ["m", "m"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_size": 0.8}, "none to train"),
        ({"groups": [0, 1] * 5}, "Of 2 subjects"),
        ({"test_size": 0}, "at least 1"),
        ({"validation_size": 1.0}, "validation_size"),
        ({"stratify": np.linspace(0, 1, 10)}, "continuous"),
        ({"groups": [None] * 10}, "missing"),
        ({"stratify": [0]}, "10 entries"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        split(np.arange(10), **options)
