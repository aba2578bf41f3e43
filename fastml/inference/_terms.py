"""What each column of a pipeline's linear model stands for: its name, its factor and its unit."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)
from sklearn.utils import get_tags

from fastml._typing import Matrix
from fastml.impute import KNNImputer

MAX_INPUTS = 3  # that the name of a function's output lists


class Term(NamedTuple):
    """One column of a model."""

    name: str
    unit: float = 1.0  # the change of the original column that raises this one by one
    factor: str | None = None  # the column that was encoded as this one and others
    reference: str | None = None  # the factor's level that has no column


def encoded(model: Any, X: Matrix) -> tuple[Any, Matrix, list[Term]]:
    """Return the last step of a pipeline, the table that it sees, and that table's terms."""
    width = getattr(model, "n_features_in_", None) or (*np.shape(X), 1)[1]
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(width)])
    terms = [Term(str(name)) for name in names]
    while isinstance(model, Pipeline):
        *steps, model = (step for _, step in model.steps)
        for step in steps:
            if step not in (None, "passthrough"):
                X = step.transform(X)
                terms = _transformed(step, terms, X.shape[1])
    return model, X, terms


def _transformed(step: Any, terms: list[Term], width: int | None) -> list[Term]:
    """Return the terms of a fitted step's output. Its `width` serves if the step has no names."""
    if step in (None, "passthrough") or (isinstance(step, FunctionTransformer) and not step.func):
        return terms
    if isinstance(step, Pipeline):
        for _, part in step.steps:
            terms = _transformed(part, terms, width)
        return terms
    if _learns_from_y(step):
        raise ValueError(
            f"{type(step).__name__} learnt from y, so the usual standard errors would be too "
            "small. Fix the columns beforehand, or bootstrap the whole pipeline."
        )
    names = _output_names(step, terms)
    if isinstance(step, ColumnTransformer):
        found = _column_terms(step, terms)
    elif isinstance(step, OneHotEncoder):
        found = _indicator_terms(step, terms)
    elif isinstance(step, SplineTransformer):
        n_splines = step.n_features_out_ // len(terms)
        found = [Term("", factor=term.name) for term in terms for _ in range(n_splines)]
    elif isinstance(step, StandardScaler | RobustScaler | MaxAbsScaler | MinMaxScaler):
        scales = np.ones(len(terms)) if step.scale_ is None else step.scale_
        units = 1 / scales if isinstance(step, MinMaxScaler) else scales
        found = [t._replace(unit=t.unit * unit) for t, unit in zip(terms, units, strict=True)]
    elif names is None:
        return _unnamed_terms(step, terms, width or len(terms))
    else:
        keeps_values = isinstance(step, SimpleImputer | KNNImputer | VarianceThreshold)
        kept = {term.name: term for term in terms if keeps_values}
        found = [kept.get(name, Term(name)) for name in names]
    if names is None:
        return found
    return [term._replace(name=name) for term, name in zip(found, names, strict=True)]


def _unnamed_terms(step: Any, terms: list[Term], width: int) -> list[Term]:
    """Return the terms of a step that cannot name its output, as calls on its input."""
    function = getattr(step, "func", None)
    name = getattr(function, "__name__", type(step).__name__).strip("<>")
    if width == len(terms) and (width == 1 or isinstance(function, np.ufunc)):
        return [Term(f"{name}({term.name})") for term in terms]
    inputs = ", ".join(term.name for term in terms[:MAX_INPUTS]) + ", ..." * (
        len(terms) > MAX_INPUTS
    )
    return [Term(f"{name}({inputs})[{j}]") for j in range(width)]


def _learns_from_y(step: Any) -> bool:
    if hasattr(step, "get_support"):  # the tags of most selectors do not say so
        return not isinstance(step, VarianceThreshold)
    return hasattr(step, "__sklearn_tags__") and bool(get_tags(step).target_tags.required)


def _output_names(step: Any, terms: list[Term]) -> list[str] | None:
    given = getattr(step, "feature_names_in_", [term.name for term in terms])
    try:
        return list(map(str, step.get_feature_names_out(given)))
    except AttributeError:  # it cannot name its columns, or one of its parts cannot
        return None


def _column_terms(step: ColumnTransformer, terms: list[Term]) -> list[Term]:
    found, by_name = [], {term.name: term for term in terms}
    for name, part, columns in step.transformers_:
        span = step.output_indices_[name]
        if span.stop == span.start:
            continue
        if hasattr(part, "feature_names_in_") or isinstance(columns, str):
            labels = getattr(part, "feature_names_in_", [columns])
            own = [by_name.get(label, Term(label)) for label in labels]
        elif not isinstance(columns, slice) and isinstance(np.ravel(columns)[0], str):
            own = [by_name.get(label, Term(label)) for label in columns]
        else:
            own = [terms[j] for j in np.ravel(np.arange(len(terms))[columns])]
        found += _transformed(part, own, span.stop - span.start)
    return found


def _indicator_terms(step: OneHotEncoder, terms: list[Term]) -> list[Term]:
    found = []
    infrequent = getattr(step, "infrequent_categories_", [None] * len(terms))
    dropped = [None] * len(terms) if step.drop_idx_ is None else step.drop_idx_
    for term, levels, rare, drop in zip(terms, step.categories_, infrequent, dropped, strict=True):
        rare = [] if rare is None else list(map(str, rare))
        reference = None if drop is None else str(levels[drop])
        reference = "the infrequent levels" if reference in rare else reference
        n_columns = len(levels) - max(len(rare) - 1, 0) - (drop is not None)
        found += [Term("", factor=term.name, reference=reference)] * n_columns
    return found
