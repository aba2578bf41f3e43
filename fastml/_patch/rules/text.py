"""The rule for scikit-learn's vectorisers: fastml counts a fit's n-grams, and no more.

scikit-learn's own functions still split the documents into words, and afterwards limit, sort and
weigh the terms. So the vocabulary and the matrix are the very same.
"""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.estimator import as_configured
from fastml._data.ngrams import count_ngrams, numbered_words
from fastml._patch.call import Call, refuse_if
from fastml._patch.listed import NothingToGain
from fastml._sklearn.vectorisers import counting_arguments

MIN_DOCUMENTS = 200  # scikit-learn counts fewer just as fast
MAX_WORDS = 10  # in an n-gram


def count_terms(call: Call) -> tuple[dict[str, int], Any]:
    """Return the vocabulary and the counts, without the terms that `min_df` would drop."""
    model, (documents, is_fixed) = call.model, counting_arguments(call.arguments)
    if is_fixed or model.ngram_range[1] == 1:
        raise NothingToGain("Most of the time goes into splitting the words.")
    _check_gain(model, documents)
    model.build_analyzer()  # for its errors and warnings
    prepare, split = model.build_preprocessor(), model.build_tokenizer()
    words = (split(prepare(model.decode(document))) for document in documents)
    corpus = numbered_words(words, model.get_stop_words() or ())
    refuse_if(any(" " in word for word in corpus.words), "A word holds a space.")
    (low, high), min_df = model.ngram_range, model.min_df
    least = min_df * (1 if isinstance(min_df, Integral) else len(documents))
    terms, counts = count_ngrams(corpus, range(low, high + 1), least)
    if not terms or counts.nnz > np.iinfo(np.int32).max:
        raise NothingToGain("There are no terms, or too many.")
    parts = counts.data, counts.indices.astype(np.int32), counts.indptr.astype(np.int32)
    counts = sparse.csr_array(parts, counts.shape, model.dtype)
    return {term: i for i, term in enumerate(terms)}, as_configured(counts)


def _check_gain(model: Any, documents: Any) -> None:
    # After a refusal scikit-learn reads the documents again, which a stream would not allow.
    is_stored = isinstance(documents, list | tuple) or len(getattr(documents, "shape", ())) == 1
    if not (is_stored and model.input == "content" and len(documents) >= MIN_DOCUMENTS):
        raise NothingToGain("The documents are few, or are not in memory.")
    if model.analyzer != "word" or model.tokenizer or model.preprocessor:
        raise NothingToGain("The terms are not plain words.")
    low, high = model.ngram_range
    refuse_if(not 1 <= low <= high <= MAX_WORDS, f"ngram_range is not within 1 to {MAX_WORDS}.")
