"""A stored CountVectorizer, loaded beside a stemmer that answers otherwise."""

import pickle

import pytest
import Stemmer

from fastml._base.stored import CHECKSUM_KEY, FORMAT_KEY, checksum
from fastml.feature_extraction.text import CountVectorizer
from fastml.feature_extraction.text._stems import CHANGED_STEMS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RELEASES = [{word: stems[i] for word, stems in CHANGED_STEMS.items()} for i in range(2)]


@pytest.fixture
def install(monkeypatch):
    """Replace the stemmer by one that gives some words these stems."""
    real = Stemmer.Stemmer

    def installed(**stems):
        class Changed:
            def __init__(self, *arguments):
                self.stemmer = real(*arguments)

            def stemWord(self, word):
                return stems.get(word) or self.stemmer.stemWord(word)

        monkeypatch.setattr(Stemmer, "Stemmer", Changed)

    return installed


def stored(documents, **options):
    return pickle.dumps(CountVectorizer(**{"stemmer": "english"} | options).fit(documents))


def format_1(documents, **options):
    state = vars(CountVectorizer(stemmer="english", **options).fit(documents))
    del state["_stem_record"]
    return state | {FORMAT_KEY: 1, CHECKSUM_KEY: checksum(state)}


def loaded(state):
    model = CountVectorizer()
    model.__setstate__(state)
    return model


def test_the_installed_stemmer_is_one_of_the_known_releases():
    assert {word: Stemmer.Stemmer("english").stemWord(word) for word in CHANGED_STEMS} in RELEASES


@pytest.mark.parametrize(
    "options", [{}, {"ngram_range": (2, 2)}, {"vocabulary": ["pain"]}, {"stemmer": "porter"}]
)
def test_a_changed_stem_of_a_counted_word_is_refused(install, options):
    file = stored(["chest pains"], **options)
    install(pains="pains")
    with pytest.raises(ValueError, match=r"'pains' as 'pains', not 'pain'.*PyStemmer=="):
        pickle.loads(file)


def test_a_change_that_does_not_touch_the_model_is_passed_over(install):
    install(**RELEASES[0])
    file = stored(["pain pains Ramirez"], max_features=1)
    assert b"ramirez" not in file
    install(**RELEASES[1], ramirez="ram", running="runn")
    assert pickle.loads(file).transform(["pains"]).sum() == 1


def test_a_given_vocabulary_depends_on_words_that_no_document_held(install):
    install(**RELEASES[0])
    file = stored(["pain"], vocabulary=["pain", "interv"])
    install(**RELEASES[1])
    with pytest.raises(ValueError, match="'interval'"):
        pickle.loads(file)


@pytest.mark.parametrize(("then", "now"), [RELEASES, RELEASES[::-1]])
@pytest.mark.parametrize("word", CHANGED_STEMS)
def test_a_model_without_a_record_opens_and_warns_of_known_changes(install, then, now, word):
    install(**then)
    touched, untouched = format_1([f"{word} pain"]), format_1(["pains"])
    assert loaded(touched).transform([word]).sum() == 1
    install(**now)
    assert loaded(untouched).transform(["pains"]).sum() == 1
    with pytest.warns(UserWarning, match=f"'{word}'"):
        loaded(touched)


def test_a_model_of_format_1_reads_apostrophes_as_it_did():
    model = loaded(format_1(["doesn t"], strip_accents="ascii"))
    model = pickle.loads(pickle.dumps(model))
    assert model.build_analyzer()("doesn`t won\u2019t") == ["doesn", "t", "wont"]
    assert sorted(model.fit(["won\u2019t"]).vocabulary_) == ["not", "will"]
