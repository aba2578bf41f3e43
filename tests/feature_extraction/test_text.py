import pickle
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import text
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.exceptions import InvalidParameterError
from fastml.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer
from fastml.feature_extraction.text._stop_words import KEPT

NOTES = ["Chest pain when running", "no chest pains, runs daily", "Pain in the knee; knee swollen"]


def terms(document, **options):
    return CountVectorizer(**options).build_analyzer()(document)


@parametrize_with_checks([CountVectorizer(stemmer="english")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"binary": True, "dtype": np.float32},
        {"ngram_range": (1, 3), "stop_words": ["the", "in"]},
        {"ngram_range": (2, 9), "lowercase": False},
        {"min_df": 2},
        {"max_features": 3},
        {"analyzer": "char_wb", "ngram_range": (2, 3)},
        {"analyzer": str.split},
        {"token_pattern": r"\w{5,}"},
        {"vocabulary": ["pain", "knee"]},
    ],
    ids=lambda options: "-".join(options),
)
def test_it_counts_as_scikit_learn_does(options):
    ours, theirs = CountVectorizer(**options), text.CountVectorizer(**options)
    found, expected = ours.fit_transform(NOTES), theirs.fit_transform(NOTES)
    assert (type(found), found.dtype) == (type(expected), expected.dtype)
    assert ours.vocabulary_ == theirs.vocabulary_
    assert_array_equal(found.toarray(), expected.toarray())
    assert_array_equal(ours.transform(NOTES).toarray(), expected.toarray())


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ("Type 1, not type 2", "type 1 not type 2"),
        ("किताब, पानी। வணக்கம் كِتَاب", "किताब पानी வணக்கம் كِتَاب"),
        ("cafe\u0301 caf\u00e9", "caf\u00e9 caf\u00e9"),
        ("\u0645\u06cc\u200c\u0631\u0648\u0645\u200c x", "\u0645\u06cc\u200c\u0631\u0648\u0645 x"),
        ("ok \u2764\ufe0f", "ok"),
        ("DOESN'T, can\u2019t, won't", "does not cannot will not"),
        ("I'd take vitamin D for Crohn's", "i 'd take vitamin d for crohn 's"),
        ("'d' l'\u00e9t\u00e9 O'Shea", "d l \u00e9t\u00e9 o shea"),
    ],
    ids=range(8),
)
def test_words(document, expected):
    assert terms(document) == expected.split()


def test_no_combining_mark_cuts_a_word():
    characters = map(chr, range(sys.maxunicode + 1))
    words = [f"x{c}y" for c in characters if unicodedata.category(c).startswith("M")]
    assert len(terms(" ".join(words))) == len(words)


@pytest.mark.parametrize("stemmer", [None, "english"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("no chest pain", "chest pain"),
        ("never smoked", "smoked"),
        ("without fever", "with fever"),
        ("cannot walk", "can walk"),
        ("can't walk", "can walk"),
        ("hasn't eaten", "has eaten"),
        ("back pain", "pain"),
        ("nervous system", "nervous"),
        ("type one", "type two"),
        ("hepatitis A", "hepatitis"),
        ("vitamin a", "vitamin"),
        ("type I", "type"),
        ("once daily", "daily"),
        ("un-treated", "treated"),
        ("stroke ruled out", "stroke ruled in"),
        ("before meals", "after meals"),
    ],
)
def test_the_stop_list_keeps_what_matters(one, other, stemmer):
    options = {"stop_words": "english", "stemmer": stemmer}
    assert terms(one, **options) != terms(other, **options)


def test_the_stop_list_is_scikit_learns_less_the_kept_words():
    kept = set(" ".join(KEPT.values()).split())
    assert kept == text.ENGLISH_STOP_WORDS - ENGLISH_STOP_WORDS
    assert terms("She's in the ward", stop_words="english") == ["ward"]


def test_stop_words_go_before_stems_and_stems_before_ngrams():
    options = {"stop_words": "english", "stemmer": "english", "ngram_range": (1, 2)}
    assert terms("willing because running", **options) == ["will", "run", "will run"]


def test_other_stemmers():
    assert terms("Häuser Haus", stemmer="german") == ["haus", "haus"]
    assert terms("protein S", stemmer="porter") == ["protein", "s"]


def test_a_decomposed_vocabulary_is_refused():
    with pytest.raises(ValueError, match="composed form"):
        CountVectorizer(vocabulary=["cafe\u0301"]).fit(NOTES)
    assert CountVectorizer(vocabulary=["caf\xe9"]).fit_transform(["cafe\u0301"]).sum() == 1


def test_lists_that_cannot_match_warn():
    with pytest.warns(UserWarning, match="stems.*running"):
        CountVectorizer(stemmer="english", vocabulary=["running", "pain", "hip"]).fit(NOTES)
    with pytest.warns(UserWarning, match="still counted.*knee"):
        CountVectorizer(stop_words=["Knee"]).fit(NOTES)


@pytest.mark.parametrize(
    "documents",
    [
        pd.Series(NOTES),
        pl.Series(NOTES),
        pd.DataFrame({"note": NOTES}),
        pl.DataFrame({"note": NOTES}),
        np.array(NOTES)[:, None],
        [note.encode() for note in NOTES],
    ],
)
def test_every_kind_of_column(documents):
    expected, model = CountVectorizer().fit_transform(NOTES).toarray(), CountVectorizer()
    assert_array_equal(model.fit_transform(documents).toarray(), expected)
    assert_array_equal(model.transform(documents).toarray(), expected)
    assert_array_equal(model.transform(iter(NOTES)).toarray(), expected)


def test_the_name_of_a_column_is_kept_until_the_next_fit():
    model = CountVectorizer().fit(pl.DataFrame({"note": NOTES}))
    with pytest.raises(ValueError, match="feature names"):
        model.transform(pl.DataFrame({"title": NOTES}))
    assert not hasattr(model.fit(NOTES), "feature_names_in_")


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_frames_as_output(library):
    frame = library.DataFrame({"note": NOTES, "age": [50, 60, 70]})[::-1]
    steps = make_column_transformer(
        (CountVectorizer(min_df=2), ["note"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    table = clone(steps.set_output(transform=library.__name__)).fit_transform(frame)
    assert list(table.columns) == ["chest", "pain", "age"]
    assert_array_equal(table.to_numpy(), [[0, 1, 70], [1, 0, 60], [1, 1, 50]])


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ("one note", "one string"),
        (pd.DataFrame({"a": NOTES, "b": NOTES}), "one column"),
        (pd.Series(["pain", None], dtype="string"), "Document 1"),
        (pl.DataFrame({"a": ["pain", None]}), "Document 1"),
        (["pain", np.nan], "Document 1"),
        (["", "?"], "empty vocabulary"),
    ],
)
def test_bad_documents_change_nothing(documents, message):
    model = CountVectorizer().fit(NOTES)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(documents)
    assert vars(model) == before


@pytest.mark.parametrize(
    "options",
    [
        {"stemmer": "klingon"},
        {"stemmer": True},
        {"stemmer": "english", "analyzer": "char"},
        {"ngram_range": (0, 1)},
        {"max_features": 0},
    ],
)
def test_bad_parameters(options):
    with pytest.raises(InvalidParameterError):
        CountVectorizer(**options).fit(NOTES)


def test_storage():
    model = CountVectorizer(stemmer="english", stop_words="english", max_features=4).fit(NOTES)
    stored, public = skops.io.dumps(model), ["fastml.feature_extraction.text.CountVectorizer"]
    assert skops.io.get_untrusted_types(data=stored) == public
    for loaded in pickle.loads(pickle.dumps(model)), skops.io.loads(stored, trusted=public):
        assert_array_equal(loaded.transform(NOTES).toarray(), model.transform(NOTES).toarray())
    assert pickle.loads(pickle.dumps(model.build_analyzer()))("runs") == ["run"]
    model.vocabulary_["pain"] = 99
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("strip_accents", [None, "ascii", "unicode"])
@pytest.mark.parametrize("mark", "'`\x92\xb4\u02b9\u02bb\u02bc\u2018\u2019\u2032\uff07", ids=ascii)
def test_a_negation_survives_any_apostrophe(mark, strip_accents):
    note = "She'd say it ISN'T, and can't".replace("'", mark)
    assert " ".join(terms(note, strip_accents=strip_accents)) == "she 'd say it is not and cannot"


def test_an_apostrophe_that_is_a_letter_stays_in_its_word():
    assert terms("Hawai\u02bbi") == ["hawai\u02bbi"]


def test_apostrophes_beside_the_users_own_steps():
    assert terms({"note": "isn`t"}, preprocessor=lambda row: row["note"]) == ["is", "not"]
    assert terms("isn`t", tokenizer=str.split) == ["isn`t"]


@pytest.mark.parametrize("kind", [set, frozenset, tuple])
def test_any_collection_of_stop_words(kind):
    words = kind(ENGLISH_STOP_WORDS | {"pain"})
    model = clone(CountVectorizer(stop_words=words)).fit(NOTES[2:])
    assert model.stop_words == words
    public = ["fastml.feature_extraction.text.CountVectorizer"]
    loaded = skops.io.loads(skops.io.dumps(model), trusted=public)
    assert loaded.build_analyzer()(NOTES[2]) == ["knee", "knee", "swollen"]


def test_a_frozen_vocabulary_is_sorted():
    letters = list("abcdefghij")
    model = CountVectorizer(vocabulary=frozenset(letters)).fit(NOTES)
    assert list(model.get_feature_names_out()) == letters


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_of_equally_frequent_terms_the_first_are_kept(rng, dtype):
    words = [f"t{number:03}" for number in range(500)]
    documents = [" ".join(rng.permutation(words)), "t499 t250"]
    model = CountVectorizer(max_features=20, dtype=dtype)
    counts = model.fit_transform(documents)
    assert list(model.get_feature_names_out()) == [*words[:18], "t250", "t499"]
    assert_array_equal(counts.toarray(), model.transform(documents).toarray())
    assert model.max_features == 20


def test_every_parameter_of_scikit_learns_class_is_taken():
    assert CountVectorizer().get_params().keys() == {
        *text.CountVectorizer().get_params(),
        "stemmer",
    }
