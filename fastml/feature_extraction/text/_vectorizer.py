"""The CountVectorizer estimator."""

from collections.abc import Callable, Collection, Iterable, Iterator, Set
from functools import partial
from typing import Any, Self
from unicodedata import is_normalized

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.feature_extraction import text

from fastml import _checks
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs.fitted_columns import COLUMN_NOTES, NO_TARGET, check_names
from fastml._base.inputs.frames import array_of, as_frame, as_series, series_values
from fastml._typing import Matrix
from fastml.exceptions import InvalidParameterError, warn
from fastml.feature_extraction.text._stems import (
    Stems,
    record_stems,
    refuse_changed_stems,
    warn_of_foreign_stems,
)
from fastml.feature_extraction.text._stop_words import ENGLISH_STOP_WORDS
from fastml.feature_extraction.text._words import (
    WordAnalyzer,
    in_turn,
    plain_apostrophes,
    split_words,
)


class CountVectorizer(Estimator, text.CountVectorizer):
    """Counts of the words in each document: scikit-learn's vectorizer, with stemming.

    Documents come as any iterable, a Series, or a frame or array of one column.

    Parameters
    ----------
    stemmer : str or None, default=None
        A Snowball algorithm, such as "english", "porter" or "german": any of
        `Stemmer.algorithms()`. Words are stemmed after stop words are removed, and before n-grams
        are formed. A stored model does not load where PyStemmer stems its words differently.
    stop_words : "english", list or set of str, or None, default=None
        "english" is `ENGLISH_STOP_WORDS`, which unlike scikit-learn's list keeps negations,
        numbers, single letters ("vitamin A") and words such as "back" and "system".
    token_pattern : str or None, default=None
        A regular expression for a word. None takes runs of letters and digits, however short,
        with their combining marks, and spells out negated contractions: "isn't" is "is not".
        See the Notes for details.
    lowercase : bool, default=True
        Convert the text to lower case before it is split into words.
    binary : bool, default=False
        Give 1 for a term that is present, instead of its count.
    ngram_range : (int, int), default=(1, 1)
        The fewest and the most words in a term. (1, 2) ties a negation to the word after it.
    min_df, max_df : int or float, default=1 and 1.0
        The least and the most documents in which a kept term occurs. A float is a fraction.
    max_features : int or None, default=None
        Keep only this many of the most frequent terms. Ties go to the first in sorted order.
    vocabulary : mapping, iterable or None, default=None
        The terms to count, instead of those found by `fit`. With a stemmer, they are stems.
    input, encoding, decode_error, strip_accents, preprocessor, tokenizer, analyzer, dtype
        As in `sklearn.feature_extraction.text.CountVectorizer`.

    Attributes
    ----------
    vocabulary_ : dict
        The column of each term.
    fixed_vocabulary_ : bool
        Whether `vocabulary` was given.
    n_features_in_, feature_names_in_
        If the documents came as a frame.

    Notes
    -----
    By default, words are read in Unicode's composed form. "Can't" becomes "cannot". A quotation
    mark, an accent or a prime may stand for the apostrophe, also under `strip_accents`. The endings
    's, 'd, 'm, 'll, 're and 've are words of their own, and are in `ENGLISH_STOP_WORDS`. A
    `token_pattern` or a `tokenizer` replaces all of this, but not the lower-casing.

    With a stemmer, a fit records the words behind its terms, the words of a given `vocabulary`, and
    English words that PyStemmer 3.0 and 3.1 are known to stem differently. It records no word that
    `min_df`, `max_df` or `max_features` dropped. Loading fails only if a change of stem affects a
    column. A model without a record, stored by fastml 0.1.0 or never fitted, always loads, and
    warns if an English term looks like a stem from the other of those two releases.

    scikit-learn's global `transform_output` leaves the counts sparse. Use `set_output` for a frame.

    Unlike in scikit-learn, a frame of several columns, a missing document, an `ngram_range` from 0
    and a `vocabulary` that is not in Unicode's composed form all raise ValueError.

    References
    ----------
    M. F. Porter, "An algorithm for suffix stripping", Program 14(3), 1980.

    M. F. Porter, "Snowball: a language for stemming algorithms", 2001.

    Examples
    --------
    >>> from fastml.feature_extraction.text import CountVectorizer
    >>> words = CountVectorizer(stop_words="english", stemmer="english")
    >>> words.fit_transform(["She is running", "No runs, no pain"]).toarray()
    array([[0, 0, 1],
           [2, 1, 1]])
    >>> words.get_feature_names_out().tolist()
    ['no', 'pain', 'run']
    """

    stop_words: Any
    vocabulary: Any
    _container = "default"
    _any_apostrophe = True  # False in a model of format 1, which split words at most such marks
    _stem_record: dict[str, Any] | None = None
    _fit_stems: Stems | None = None  # only during a fit, whose words it collects

    def __init__(
        self,
        *,
        input: str = "content",
        encoding: str = "utf-8",
        decode_error: str = "strict",
        strip_accents: str | Callable[[str], str] | None = None,
        lowercase: bool = True,
        preprocessor: Callable[[Any], str] | None = None,
        tokenizer: Callable[[str], list[str]] | None = None,
        stop_words: str | Collection[str] | None = None,
        stemmer: str | None = None,
        token_pattern: str | None = None,
        ngram_range: tuple[int, int] = (1, 1),
        analyzer: str | Callable[[Any], Iterable[str]] = "word",
        max_df: float = 1.0,
        min_df: float = 1,
        max_features: int | None = None,
        vocabulary: Iterable[str] | None = None,
        binary: bool = False,
        dtype: Any = np.int64,
    ) -> None:
        super().__init__(
            input=input,
            encoding=encoding,
            decode_error=decode_error,
            strip_accents=strip_accents,
            lowercase=lowercase,
            preprocessor=preprocessor,
            tokenizer=tokenizer,
            stop_words=stop_words,
            token_pattern=token_pattern,
            ngram_range=ngram_range,
            analyzer=analyzer,
            max_df=max_df,
            min_df=min_df,
            max_features=max_features,
            vocabulary=vocabulary,
            binary=binary,
            dtype=dtype,
        )
        self.stemmer = stemmer

    def fit(self, raw_documents: Any, y: Any = None) -> Self:
        """Learn the vocabulary.

        Parameters
        ----------
        raw_documents : iterable, Series, or frame or array of one column
            The documents.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._learn(raw_documents)
        return self

    def fit_transform(self, raw_documents: Any, y: Any = None) -> Matrix:
        """Learn the vocabulary, and return a CSR matrix of documents by terms.

        Parameters
        ----------
        raw_documents : iterable, Series, or frame or array of one column
            The documents.
        y : None
            Ignored.

        Returns
        -------
        sparse matrix or frame of shape (n_documents, n_terms)
            The counts, in the container that `set_output` chose.
        """
        return self._in_container(self._learn(raw_documents), raw_documents)

    def transform(self, raw_documents: Any) -> Matrix:
        """Return a CSR matrix of documents by terms. Unknown terms are not counted.

        Parameters
        ----------
        raw_documents : iterable, Series, or frame or array of one column
            The documents.

        Returns
        -------
        sparse matrix or frame of shape (n_documents, n_terms)
            The counts, in the container that `set_output` chose.
        """
        counts = super().transform(self._documents(raw_documents, reset=False))
        return self._in_container(counts, raw_documents)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the output: a dense "pandas" or "polars" frame, or by "default" a CSR matrix.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"} or None, default=None
            The container of the counts. None leaves it unchanged.

        Returns
        -------
        self
            The estimator.
        """
        if transform is not None:
            self._container = _checks.choice(
                "transform", transform, ("default", "pandas", "polars")
            )
        return self

    def get_stop_words(self) -> frozenset[str] | None:
        """Return the stop words in force.

        Returns
        -------
        frozenset of str or None
            The words, or None if there are none.
        """
        if isinstance(self.stop_words, str) and self.stop_words == "english":
            return ENGLISH_STOP_WORDS
        words: frozenset[str] | None = super().get_stop_words()
        return words

    def build_tokenizer(self) -> Any:
        """Return the function that cuts a text into words.

        Returns
        -------
        callable
            A function from a text to a list of words.
        """
        if self.tokenizer is None and self.token_pattern is None:
            return split_words
        return super().build_tokenizer()

    def build_analyzer(self) -> Any:
        """Return the function that gives the terms of a document.

        Returns
        -------
        callable
            A function from a document to its terms.
        """
        if self.analyzer != "word":
            if self.stemmer is not None:
                raise InvalidParameterError(
                    f"A stemmer needs analyzer='word'; got analyzer={self.analyzer!r}."
                )
            return super().build_analyzer()
        stems = self._fit_stems
        if stems is None and self.stemmer is not None:
            stems = Stems(self.stemmer)
        return WordAnalyzer(
            self.decode,
            self._word_preprocessor(),
            self.build_tokenizer(),
            self.get_stop_words(),
            stems,
            self.ngram_range,
        )

    def _word_preprocessor(self) -> Any:
        preprocess = self.build_preprocessor()
        if self.build_tokenizer() is not split_words or not self._any_apostrophe:
            return preprocess
        # Stripping accents would remove the marks; but a user's function may need no text at all.
        if self.strip_accents and self.preprocessor is None:
            return partial(in_turn, plain_apostrophes, preprocess)
        return partial(in_turn, preprocess, plain_apostrophes)

    @atomic
    def _learn(self, raw_documents: Any) -> Matrix:
        if self.max_features is not None:
            _checks.integer("max_features", self.max_features, 1)
        for stale in "_any_apostrophe", "_stem_record":
            self.__dict__.pop(stale, None)
        stems = None if self.stemmer is None else Stems(self.stemmer)
        counts = self._count_all_terms(self._documents(raw_documents, reset=True), stems)
        _checks.integer("The start of ngram_range", self.ngram_range[0], 1)
        self.vocabulary_: dict[Any, int] = {
            term: int(column) for term, column in self.vocabulary_.items()
        }
        if self.max_features is not None and not self.fixed_vocabulary_:
            counts = self._keep_most_frequent(counts)
        if stems is not None:
            self._stem_record = record_stems(stems, self.vocabulary_, given=self.fixed_vocabulary_)
        if self.analyzer == "word":
            self._refuse_decomposed_terms()
            self._warn_of_stop_words_that_never_match()
            self._warn_of_terms_that_are_no_stems(counts)
        return counts

    def _count_all_terms(self, documents: Iterator[Any], stems: Stems | None) -> Matrix:
        """Run scikit-learn's fit without `max_features`, on parameters in forms that it accepts."""
        own = {name: vars(self)[name] for name in ("max_features", "stop_words", "vocabulary")}
        self.max_features, self._fit_stems = None, stems
        if isinstance(self.stop_words, Set | tuple):
            self.stop_words = list(self.stop_words)
        if isinstance(self.vocabulary, frozenset):  # it would number the terms by their hashes
            self.vocabulary = sorted(self.vocabulary)
        counts = super().fit_transform(documents)
        self.__dict__.update(own)  # after an error, `atomic` does it
        del self._fit_stems
        return counts

    def _keep_most_frequent(self, counts: Matrix) -> Matrix:
        totals = np.bincount(counts.indices, counts.data, counts.shape[1])
        kept = np.sort(np.argsort(-totals, kind="stable")[: self.max_features])
        columns = {old: new for new, old in enumerate(kept.tolist())}
        self.vocabulary_ = {
            term: columns[old] for term, old in self.vocabulary_.items() if old in columns
        }
        return counts[:, kept]

    def _documents(self, given: Any, *, reset: bool) -> Iterator[Any]:
        """Return an iterator over the documents. A frame's own would give its columns instead."""
        _checks.not_lazy(raw_documents=given)
        if isinstance(given, str | bytes):
            raise ValueError("Expected an iterable of documents, and got one string.")
        frame = as_frame(given, "raw_documents")
        is_table = frame is not None or (isinstance(given, np.ndarray) and given.ndim == 2)
        if is_table and given.shape[1] != 1:
            raise ValueError(f"The documents must be one column; got {given.shape[1]}.")
        if reset:
            for stale in "n_features_in_", *COLUMN_NOTES:
                self.__dict__.pop(stale, None)
        if frame is not None:
            if reset or hasattr(self, "n_features_in_"):
                check_names(self, given, NO_TARGET, reset, count=True)
            given = series_values(frame[:, 0])
        elif (series := as_series(given)) is not None:
            given = series_values(series)
        elif is_table:
            given = array_of(given)[:, 0]
        takes_any_object = callable(self.analyzer) or self.preprocessor is not None
        return iter(given) if takes_any_object or self.input != "content" else _texts(given)

    def _in_container(self, counts: Matrix, documents: Any) -> Matrix:
        if self._container == "default":
            return counts
        rows, terms = counts.shape
        _checks.check_memory("A dense frame of the counts", rows * terms * counts.dtype.itemsize)
        names = list(self.get_feature_names_out())
        frame = nw.from_numpy(counts.toarray(), names, backend=self._container).to_native()
        has_index = nw.dependencies.is_pandas_series, nw.dependencies.is_pandas_dataframe
        if self._container == "pandas" and any(is_kind(documents) for is_kind in has_index):
            frame.index = documents.index
        return frame

    def _refuse_decomposed_terms(self) -> None:
        if self.vocabulary is None or self.build_tokenizer() is not split_words:
            return
        if terms := [term for term in self.vocabulary_ if not is_normalized("NFC", str(term))]:
            raise ValueError(
                f"Words are read in Unicode's composed form, so {terms[:10]!a} would never be "
                "found. Pass the vocabulary through unicodedata.normalize('NFC', ...)."
            )

    def _warn_of_stop_words_that_never_match(self) -> None:
        if self.stop_words is None or isinstance(self.stop_words, str) or self.preprocessor:
            return
        preprocess, tokenize = self._word_preprocessor(), self.build_tokenizer()
        listed = set(self.stop_words)
        pieces = {
            piece for word in listed - ENGLISH_STOP_WORDS for piece in tokenize(preprocess(word))
        }
        if left := sorted(pieces - listed):
            warn(f"Some stop_words are read as other words, which are still counted: {left}.")

    def _warn_of_terms_that_are_no_stems(self, counts: Matrix) -> None:
        if self.stemmer is None or self.vocabulary is None:
            return
        stems, found = Stems(self.stemmer), np.bincount(counts.indices, minlength=counts.shape[1])
        absent = (term for term, column in self.vocabulary_.items() if not found[column])
        if suspects := [term for term in absent if any(stems[w] != w for w in term.split())]:
            warn(f"With a stemmer, vocabulary must list stems. Never found: {suspects[:10]}.")

    def _stored_state(self) -> dict[str, Any]:
        state = super()._stored_state()  # skops stores a set, but no frozenset
        return state | {name: set(v) for name, v in state.items() if isinstance(v, frozenset)}

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2:
            self._any_apostrophe = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        terms = vars(self).get("vocabulary_", self.vocabulary)
        if self._stem_record is not None:
            refuse_changed_stems(self._stem_record, terms)
        elif self.stemmer is not None and isinstance(terms, Collection):
            warn_of_foreign_stems(self.stemmer, terms)

    def _check_state(self) -> None:
        if self._stem_record is not None:
            record, stems = self._stem_record, self._stem_record["stems"]
            texts = record["language"], record["release"], *stems, *stems.values()
            if not all(isinstance(text, str) for text in texts):
                raise ValueError("the record of its stems is not text.")
        _checks.boolean("fixed_vocabulary_", self.fixed_vocabulary_)
        self._stored_columns()
        columns = sorted(self.vocabulary_.values())
        if not columns or columns != list(range(len(columns))):
            raise ValueError("vocabulary_ does not number its terms 0, 1, 2 and so on.")

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        return (
            clone if self._container == "default" else clone.set_output(transform=self._container)
        )


def _texts(documents: Iterable[Any]) -> Iterator[str | bytes]:
    for row, document in enumerate(documents):
        if not isinstance(document, str | bytes):
            raise ValueError(
                f"Document {row} is {document!r:.40}, not text. Fill missing documents with ''."
            )
        yield document
