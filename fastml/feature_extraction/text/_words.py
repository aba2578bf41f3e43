"""From a text to its terms: words, less the stop words, then stems, then n-grams.

Stop words go before stemming. So none slips through as a stem ("because" as "becaus"), and no
other word is lost because its stem spells one ("willing" as "will").
"""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

from fastml.feature_extraction.text._stems import Stems

# They keep their apostrophe, so that the end of "I'd" is not counted as the D of "vitamin D".
CLITICS = ("'d", "'ll", "'m", "'re", "'s", "'ve")
CLITIC = rf"(?<=\w)(?i:{'|'.join(CLITICS)})\b"
NEGATED = re.compile(r"\b(\w+)n't\b", re.IGNORECASE)
IRREGULAR = {"ca": "cannot", "wo": "will not", "sha": "shall not", "ai": "is not"}
JOINERS = "\u200c\u200d"  # invisible, and part of a word's spelling in Persian and Indic scripts
MARKED_PLANES = (0, 1, 14)  # the others hold ideographs, private characters or nothing
PLANE = 0x10000

PLAIN_WORD = re.compile(r"\w+", re.ASCII)

# What is typed for an apostrophe: accents, quotation marks, primes, and Windows-1252's read as
# Latin-1. Those that are letters in some language count only before an English ending.
APOSTROPHE_SIGNS = "`\x91\x92\xb4\u0384\u055a\u1fbd\u1fbf\u2018\u2019\u201b\u2032\u2035\uff07\uff40"
APOSTROPHE_LETTERS = "\u02b9\u02bb\u02bc\u02bd\u02be\u02c8\u02ca\u02cb\ua78c"
ENDINGS = "|".join(ending[1:] for ending in ("'t", *CLITICS))
APOSTROPHE = re.compile(
    rf"[{APOSTROPHE_SIGNS}{APOSTROPHE_LETTERS}](?:(?<=[{APOSTROPHE_SIGNS}])|(?=(?i:{ENDINGS})\b))"
)


def plain_apostrophes(text: str) -> str:
    """Return the text with ASCII's apostrophe in place of the marks that stand for one."""
    return text.replace("`", "'") if text.isascii() else APOSTROPHE.sub("'", text)


def in_turn(first: Callable[[Any], str], second: Callable[[str], str], document: Any) -> str:
    """Apply two preprocessors. Unlike a lambda, a `partial` of this function can be pickled."""
    return second(first(document))


def split_words(text: str) -> list[str]:
    """Split a text into runs of letters, digits and combining marks. "Isn't" gives "Is", "not"."""
    if text.isascii() and "'" not in text:
        return PLAIN_WORD.findall(text)
    text = unicodedata.normalize("NFC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if "'t" in text or "'T" in text:
        text = NEGATED.sub(_spelt_out, text)
    return _word_pattern(text.isascii()).findall(text)


def _spelt_out(contraction: re.Match[str]) -> str:
    verb = contraction[1]
    return IRREGULAR.get(verb.lower(), f"{verb} not")


@cache
def _word_pattern(is_ascii: bool) -> re.Pattern[str]:
    """Compile the pattern of a word. It lists the combining marks, which `re` has no name for."""
    if is_ascii:
        return re.compile(rf"\w+|{CLITIC}", re.ASCII)
    codes = chain.from_iterable(range(p * PLANE, (p + 1) * PLANE) for p in MARKED_PLANES)
    marks = "".join(c for c in map(chr, codes) if unicodedata.category(c)[0] == "M")
    # The look-ahead spares every space and comma a search through the marks.
    return re.compile(rf"\w+(?:(?![\x00-\x7f])(?:[{marks}]+\w*|[{JOINERS}]\w+))*|{CLITIC}")


@dataclass
class WordAnalyzer:
    """A callable that gives the terms of one document."""

    decode: Callable[[Any], str]
    preprocess: Callable[[str], str]
    tokenize: Callable[[str], list[str]]
    stop_words: Collection[str] | None
    stems: Stems | None
    ngram_range: tuple[int, int]

    def __call__(self, document: Any) -> list[str]:
        words = self.tokenize(self.preprocess(self.decode(document)))
        if stop_words := self.stop_words:
            words = [word for word in words if word not in stop_words]
        if self.stems is not None:
            words = list(map(self.stems.__getitem__, words))
        shortest, longest = self.ngram_range
        if longest == 1:
            return words
        words = list(words)  # a user's tokenizer may be a generator
        terms: list[str] = []
        for n in range(shortest, min(longest, len(words)) + 1):
            terms += map(" ".join, zip(*(words[start:] for start in range(n)), strict=False))
        return terms
