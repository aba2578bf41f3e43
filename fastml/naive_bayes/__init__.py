"""Naive Bayes classifiers."""

from fastml.naive_bayes._counts import BernoulliNB, MultinomialNB
from fastml.naive_bayes._gaussian import GaussianNB

__all__ = ["BernoulliNB", "GaussianNB", "MultinomialNB"]
