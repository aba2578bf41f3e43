"""Features from text."""

from fastml.feature_extraction.text._stop_words import ENGLISH_STOP_WORDS
from fastml.feature_extraction.text._vectorizer import CountVectorizer

__all__ = ["ENGLISH_STOP_WORDS", "CountVectorizer"]
