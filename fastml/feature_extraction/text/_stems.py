"""Snowball stems, and the record by which a stored vectorizer notices that they have changed.

Releases of PyStemmer stem some words differently. Such a word would miss its column.
"""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import Stemmer

from fastml.exceptions import InvalidParameterError, warn

# English words that PyStemmer 3.0 and 3.1 stem differently, with the stem that each gives.
CHANGED_STEMS = {
    "interfered": ("interf", "interfer"),
    "interment": ("inter", "interment"),
    "internal": ("intern", "internal"),
    "international": ("intern", "internat"),
    "interval": ("interv", "interval"),
}
SHARED_STEMS = {"inter", "intern"}  # both releases give them to other words, such as "interns"
ENGLISH = ("english", "en", "eng")
MAX_SHOWN = 5


class Stems(dict[str, str]):
    """The Snowball stem of each word, found when it is first asked for."""

    def __init__(self, language: str) -> None:
        self.language = language
        try:
            self.stemmer = Stemmer.Stemmer(language, 0)  # without a cache of its own
        except (AttributeError, KeyError, TypeError, UnicodeError):
            raise InvalidParameterError(
                f"stemmer must be None or one of {Stemmer.algorithms()}; got {language!r}."
            ) from None

    def __missing__(self, word: str) -> str:
        self[word] = stem = str(self.stemmer.stemWord(word)) or word  # Porter's makes "" of "s"
        return stem

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Stems, (self.language,)  # the stemmer itself does not pickle


def record_stems(stems: Stems, terms: Iterable[str], *, given: bool) -> dict[str, Any]:
    """Note each word that `stems` has met and that leads to one of the terms, with its stem.

    Other words of the documents are left out, as they may be confidential. Words that are known to
    change are added, and so are the words of terms that were `given`, which no document may hold.
    """
    used = _words_in(terms)
    words = [word for word, stem in stems.items() if used.issuperset(stem.split(" "))]
    words += [*(CHANGED_STEMS if stems.language in ENGLISH else ()), *sorted(used if given else ())]
    return {
        "language": stems.language,
        "release": version("PyStemmer"),
        "stems": {word: stems[word] for word in words},
    }


def refuse_changed_stems(record: dict[str, Any], terms: Iterable[str]) -> None:
    """Raise ValueError if the installed stemmer would count a recorded word differently."""
    remedy = f"Install PyStemmer=={record['release']}, or fit the model again."
    try:
        stems, used = Stems(record["language"]), _words_in(terms)
    except InvalidParameterError:
        raise ValueError(f"PyStemmer has no {record['language']!r} stemmer. {remedy}") from None
    changes = [
        f"{word!r} as {stems[word]!r}, not {stem!r}"
        for word, stem in record["stems"].items()
        if stems[word] != stem and not used.isdisjoint(f"{stem} {stems[word]}".split(" "))
    ]
    if changes:
        raise ValueError(
            f"This CountVectorizer would miscount words, because the installed PyStemmer "
            f"{version('PyStemmer')} stems {'; '.join(changes[:MAX_SHOWN])}. {remedy}"
        )


def warn_of_foreign_stems(language: str, terms: Iterable[str]) -> None:
    """Warn if the terms of a model without a record look like those of another release."""
    if language not in ENGLISH:
        return
    stems, used = Stems(language), _words_in(terms)
    own = {stems[word] for word in CHANGED_STEMS}
    foreign = {
        word: stem
        for word, known in CHANGED_STEMS.items()
        for stem in known
        if stem in used and stem not in own
    }
    if set(foreign.values()) <= SHARED_STEMS and used & (own - SHARED_STEMS):
        return  # it has a stem that only this release gives, and none that only the other does
    if foreign:
        changes = [f"{word!r} as {stems[word]!r}, not {stem!r}" for word, stem in foreign.items()]
        warn(
            "This CountVectorizer has no record of its stemmer, and may come from another release "
            f"of PyStemmer: the installed {version('PyStemmer')} stems {'; '.join(changes)}. If "
            "so, such words are no longer counted. Install the release of the fit, or fit again."
        )


def _words_in(terms: Iterable[str]) -> set[str]:
    return {word for term in terms for word in str(term).split(" ")}
