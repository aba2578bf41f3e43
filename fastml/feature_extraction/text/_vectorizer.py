"""The CountVectorizer estimator."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self
from unicodedata import is_normalized

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.feature_extraction import text
from sklearn.utils.validation import validate_data

from fastml import _checks
from fastml._estimator import Estimator, atomic
from fastml._typing import Matrix
from fastml.exceptions import InvalidParameterError, warn
from fastml.feature_extraction.text._stop_words import ENGLISH_STOP_WORDS
from fastml.feature_extraction.text._words import Stems, WordAnalyzer, split_words


class CountVectorizer(Estimator, text.CountVectorizer):
    """Counts of the words in each document: scikit-learn's vectorizer, with stemming.

    Documents come as any iterable, a Series, or a frame or array of one column.

    Parameters
    ----------
    stemmer : str or None, default=None
        A Snowball algorithm, such as "english", "porter" or "german": any of
        `Stemmer.algorithms()`. Words are stemmed after stop words are removed, and before n-grams
        are formed.
    stop_words : "english", list of str or None, default=None
        "english" is `ENGLISH_STOP_WORDS`, which unlike scikit-learn's list keeps negations,
        numbers, single letters ("vitamin A") and words such as "back" and "system".
    token_pattern : str or None, default=None
        A regular expression for a word. None takes runs of letters and digits, however short,
        with their combining marks, and spells out negated contractions: "isn't" is "is not".
    lowercase : bool, default=True
    binary : bool, default=False
        Give 1 for a term that is present, instead of its count.
    ngram_range : (int, int), default=(1, 1)
        The fewest and the most words in a term.
    min_df, max_df : int or float, default=1 and 1.0
        Keep the terms that occur in so many documents; a float is a share of them.
    max_features : int or None, default=None
        Keep only so many of the most frequent terms.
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
    """

    _container = "default"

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
        stop_words: str | list[str] | None = None,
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
        """Learn the vocabulary. `y` is not used."""
        self._learn(raw_documents)
        return self

    def fit_transform(self, raw_documents: Any, y: Any = None) -> Matrix:
        """Learn the vocabulary, and return a CSR matrix of documents by terms."""
        return self._in_container(self._learn(raw_documents), raw_documents)

    def transform(self, raw_documents: Any) -> Matrix:
        """A CSR matrix of documents by terms. Terms outside the vocabulary are not counted."""
        counts = super().transform(self._documents(raw_documents, reset=False))
        return self._in_container(counts, raw_documents)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Return a "pandas" or "polars" frame, which is dense, or by "default" a CSR matrix."""
        if transform is not None:
            self._container = _checks.choice(
                "transform", transform, ("default", "pandas", "polars")
            )
        return self

    def get_stop_words(self) -> frozenset[str] | None:
        """The stop words in force."""
        if isinstance(self.stop_words, str) and self.stop_words == "english":
            return ENGLISH_STOP_WORDS
        words: frozenset[str] | None = super().get_stop_words()
        return words

    def build_tokenizer(self) -> Any:
        """The function that cuts a text into words."""
        if self.tokenizer is None and self.token_pattern is None:
            return split_words
        return super().build_tokenizer()

    def build_analyzer(self) -> Any:
        """The function that gives the terms of a document."""
        if self.analyzer != "word":
            if self.stemmer is not None:
                raise InvalidParameterError(
                    f"A stemmer needs analyzer='word'; got analyzer={self.analyzer!r}."
                )
            return super().build_analyzer()
        return WordAnalyzer(
            self.decode,
            self.build_preprocessor(),
            self.build_tokenizer(),
            self.get_stop_words(),
            None if self.stemmer is None else Stems(self.stemmer),
            self.ngram_range,
        )

    @atomic
    def _learn(self, raw_documents: Any) -> Matrix:
        counts = super().fit_transform(self._documents(raw_documents, reset=True))
        _checks.integer("The start of ngram_range", self.ngram_range[0], 1)
        self.vocabulary_: dict[Any, int] = {
            term: int(column) for term, column in self.vocabulary_.items()
        }
        if self.analyzer == "word":
            self._refuse_decomposed_terms()
            self._warn_of_stop_words_that_never_match()
            self._warn_of_terms_that_are_no_stems(counts)
        return counts

    def _documents(self, given: Any, *, reset: bool) -> Iterator[Any]:
        """One document after another. To iterate over a frame would give its columns instead."""
        _checks.not_lazy(raw_documents=given)
        if isinstance(given, str | bytes):
            raise ValueError("Expected an iterable of documents, and got one string.")
        is_frame = hasattr(given, "columns")
        if is_frame or (isinstance(given, np.ndarray) and given.ndim == 2):
            if given.shape[1] != 1:
                raise ValueError(f"The documents must be one column; got {given.shape[1]}.")
            if is_frame and (reset or hasattr(self, "feature_names_in_")):
                validate_data(self, given, reset=reset, skip_check_array=True)
            given = np.asarray(given, object)[:, 0]
        if reset and not is_frame:
            for stale in "n_features_in_", "feature_names_in_":
                self.__dict__.pop(stale, None)
        takes_any_object = callable(self.analyzer) or self.preprocessor is not None
        return iter(given) if takes_any_object or self.input != "content" else _texts(given)

    def _in_container(self, counts: Matrix, documents: Any) -> Matrix:
        if self._container == "default":
            return counts
        rows, terms = counts.shape
        _checks.affordable("A dense frame of the counts", rows * terms * counts.dtype.itemsize)
        names = list(self.get_feature_names_out())
        frame = nw.from_numpy(counts.toarray(), names, backend=self._container).to_native()
        if self._container == "pandas" and hasattr(documents, "iloc"):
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
        if not isinstance(self.stop_words, list) or self.preprocessor is not None:
            return
        preprocess, tokenize = self.build_preprocessor(), self.build_tokenizer()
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

    def _check_state(self) -> None:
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
