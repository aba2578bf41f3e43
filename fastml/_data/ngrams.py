"""Count the word n-grams of documents as numbers, so that only kept terms become strings."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._typing import Array

BYTES_PER_NGRAM = 64  # for each place in the text and each length: its keys, their sort and a count


class Corpus(NamedTuple):
    """Documents as the numbers of their words."""

    words: Array  # the distinct strings
    text: Array  # all documents, one after another
    starts: Array  # where each document begins in `text`, and where the last one ends


def numbered_words(documents: Iterable[Iterable[str]], stop_words: Collection[str]) -> Corpus:
    """Number the words of the documents, and leave out the stop words."""
    numbers, found, ends = defaultdict[str, int](count().__next__), array("i"), [0]
    for words in documents:
        found.fromlist(list(map(numbers.__getitem__, words)))
        ends.append(len(found))
    text, starts = np.asarray(found), np.array(ends)
    if stop_words:
        places = np.flatnonzero(np.array([word not in stop_words for word in numbers], bool)[text])
        text, starts = text[places], places.searchsorted(starts)
    return Corpus(np.array(list(numbers), object), text, starts)


def count_ngrams(corpus: Corpus, lengths: range, min_documents: float) -> tuple[list[str], Any]:
    """Return the terms that occur in `min_documents` or more, and their counts as a CSR array.

    Terms are in the order in which they first occur. Within a document, shorter ones come first.
    """
    words, text, starts = corpus
    _checks.check_memory("Counting n-grams", BYTES_PER_NGRAM * len(text) * len(lengths))
    terms, tables, first_documents = list[str](), [], []
    for n, places, numbers, firsts in _ngrams(corpus, lengths):
        parts = np.ones(len(places), np.intc), numbers, places.searchsorted(starts)
        table = sparse.csr_array(parts, (len(starts) - 1, len(firsts))).tocsc()
        table.sum_duplicates()
        kept = np.flatnonzero(np.diff(table.indptr) >= min_documents)
        kept = kept[firsts[kept].argsort()]
        terms += map(" ".join, zip(*(words[text[firsts[kept] + i]] for i in range(n)), strict=True))
        tables.append(table[:, kept])
        first_documents.append(starts.searchsorted(firsts[kept], "right"))
    order = np.concatenate(first_documents).argsort(kind="stable")
    return [terms[i] for i in order.tolist()], sparse.hstack(tables, "csc")[:, order].tocsr()


def _ngrams(corpus: Corpus, lengths: range) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield each length with the places and numbers of its n-grams, and each one's first place."""
    words, text, starts = corpus
    places, numbers = np.arange(len(text)), np.zeros(len(text), np.int64)
    ends = starts[1:].repeat(np.diff(starts))
    for n in range(1, lengths.stop):
        fits = places + n <= ends[places]
        places = places[fits]
        keys = numbers[fits] * len(words) + text[places + n - 1]
        distinct, numbers = np.unique(keys, return_inverse=True)
        if n in lengths:
            firsts = np.full(len(distinct), len(text))
            np.minimum.at(firsts, numbers, places)
            yield n, places, numbers, firsts
