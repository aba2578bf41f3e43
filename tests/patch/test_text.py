"""Under the patch, the vectorisers give scikit-learn's very vocabulary and matrix."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from tests.patch.checks import ran

WORDS = np.array(["the", "Of", "no", "Pain", "pain,", "naïve", "x", *(f"w{i}" for i in range(60))])


def corpus(seed, n=300):
    rng = np.random.default_rng(seed)
    return [" ".join(WORDS[rng.zipf(1.3, rng.integers(12)) % len(WORDS)]) for _ in range(n)]


def assert_same(found, wanted):
    assert (type(found), found.shape) == (type(wanted), wanted.shape)
    for part in "data", "indices", "indptr":
        assert_array_equal(getattr(found, part), getattr(wanted, part), strict=True)


def compare(model, documents, queries):
    """Assert the same results with the patch as without, and return its reasons to refuse."""
    theirs, ours = clone(model), clone(model)
    wanted = theirs.fit_transform(documents()), theirs.transform(queries)
    with ran() as calls:
        found = ours.fit_transform(documents()), ours.transform(queries)
    for pair in zip(found, wanted, strict=True):
        assert_same(*pair)
    assert list(ours.vocabulary_.items()) == list(theirs.vocabulary_.items())
    assert vars(ours).keys() == vars(theirs).keys()
    return {reason for _, reason in calls}


@pytest.mark.parametrize("kind", [CountVectorizer, TfidfVectorizer])
@pytest.mark.parametrize(
    "options",
    [
        {"ngram_range": (2, 2)},
        {"ngram_range": (1, 2), "min_df": 2},
        {"ngram_range": (2, 4), "min_df": 0.01, "max_df": 0.2, "binary": True},
        {"ngram_range": (1, 3), "stop_words": "english", "max_features": 40, "min_df": 3},
        {"ngram_range": (1, 2), "lowercase": False, "strip_accents": "ascii", "dtype": np.float32},
    ],
    ids=str,
)
def test_fastml_counts_the_same_terms(kind, options):
    assert None in compare(kind(**options), lambda: pd.Series(corpus(0)), corpus(1))


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({}, iter),
        ({"vocabulary": ["w3", "of no", "absent"]}, list),
        ({"analyzer": "char"}, list),
        ({"token_pattern": r"\w+(?: w1)?"}, list),
        ({"tokenizer": str.split, "token_pattern": None}, list),
    ],
)
def test_other_terms_and_streams_are_left_to_scikit_learn(options, form):
    model = TfidfVectorizer(ngram_range=(1, 2), **options)
    assert None not in compare(model, lambda: form(corpus(0)), ["w1 no"])


@pytest.mark.parametrize(
    ("options", "documents", "message"),
    [
        ({}, [*corpus(0), np.nan], "invalid document"),
        ({}, [""] * 300, "empty vocabulary"),
        ({"min_df": 299}, corpus(0), "no terms remain"),
    ],
)
def test_errors_are_scikit_learns(options, documents, message):
    with ran(), pytest.raises(ValueError, match=message):
        CountVectorizer(ngram_range=(1, 2), **options).fit(documents)
