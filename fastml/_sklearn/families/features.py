"""The state of `SelectKBest` and `CountVectorizer`."""

from typing import Any

from sklearn import feature_selection

from fastml._sklearn.parameters import LOST, is_same
from fastml._sklearn.transfer import State, Transfer, shared, sharing
from fastml.exceptions import UnsupportedOptionError

SCORES = "scores_", "pvalues_"
TERMS = "vocabulary_", "fixed_vocabulary_"


def _their_score(ours: Any) -> State:
    """A user's own function stays, and one of fastml's gives way to scikit-learn's of its name."""
    function = getattr(ours.score_func, "func", ours.score_func)  # it may be a `partial`
    if not getattr(function, "__module__", "").startswith("fastml."):
        return {}
    if function is not ours.score_func:
        return {"score_func": LOST}
    return {"score_func": getattr(feature_selection, function.__name__, LOST)}


def _stop_words(model: Any) -> State:
    """The two libraries have different English lists."""
    is_english = is_same(model.stop_words, "english")
    is_set = isinstance(model.stop_words, set | frozenset | tuple)
    return {"stop_words": sorted(model.get_stop_words())} if is_english or is_set else {}


def _their_reading(ours: Any) -> State:
    if ours.stemmer is not None:
        raise UnsupportedOptionError("It reduces words to stems, and scikit-learn has no stemmer.")
    if is_same(ours.analyzer, "word") and ours.tokenizer is None and ours.token_pattern is None:
        raise UnsupportedOptionError(
            "It splits words by fastml's own rules, which no token_pattern can express. Fit it "
            r'with a token_pattern, such as r"(?u)\b\w+\b".'
        )
    if ours._container != "default":
        raise UnsupportedOptionError("It returns frames, and scikit-learn's has no set_output.")
    return _stop_words(ours)


def _exported_terms(ours: Any, theirs: Any) -> State:
    if "n_features_in_" in vars(ours):
        raise UnsupportedOptionError(
            "It was fitted on a frame, of which scikit-learn would read the column's name and not "
            "the documents. Fit it on the column itself."
        )
    # This tells scikit-learn that the stop words were checked. A copy of them is checked again.
    checked = {"_stop_words_id": id(theirs.stop_words)} if is_same(ours.analyzer, "word") else {}
    return shared(ours, *TERMS) | checked


def _imported_terms(theirs: Any, ours: Any) -> State:
    columns = {term: int(column) for term, column in theirs.vocabulary_.items()}
    return shared(theirs, *TERMS) | {"vocabulary_": columns}


TRANSFERS = {
    "SelectKBest": Transfer(sharing(*SCORES), sharing(*SCORES), _their_score),
    "CountVectorizer": Transfer(_exported_terms, _imported_terms, _their_reading, _stop_words),
}
