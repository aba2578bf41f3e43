"""Find the categorical columns of a CART tree's table, and put numbers in place of categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.estimator import NO_TARGET
from fastml._base.inputs.frames import is_frame
from fastml._base.inputs.mixed import as_numbers, as_table, categories_of, columns_of, named_columns
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.tree import MAX_CATEGORIES


def chosen_categories(model: Any, X: Matrix) -> list[Array | None] | None:
    """Return the categories of each column that `categorical_features` selects, if it selects any.

    The model notes X's columns in doing so.
    """
    chosen = model.categorical_features
    by_type = isinstance(chosen, str) and chosen == "from_dtype"
    if chosen is None or (by_type and not is_frame(X)):
        return None
    if sparse.issparse(X) and not named_columns(chosen, None, X.shape[1]):
        return None
    columns = columns_of(model._training_data(_dense_table(X), skip_check_array=True))
    if by_type:
        listed = {
            j for j, own in enumerate(columns) if own.categorical and own.values.dtype != bool
        }
    else:
        listed = named_columns(chosen, getattr(model, "feature_names_in_", None), len(columns))
    found = [categories_of(own) if j in listed else None for j, own in enumerate(columns)]
    for name, own in zip(feature_names(model), found, strict=True):
        if own is not None and len(own) > MAX_CATEGORIES:
            raise UnsupportedOptionError(
                f"Column {name!r} has {len(own)} categories, and a tree takes at most "
                f"{MAX_CATEGORIES}. Merge the rare ones, or use a TargetEncoder."
            )
    return found if listed else None


def encoded(model: Any, X: Matrix, categories: list[Array | None]) -> Array:
    """Return X with each category as its number, and NaN for missing values and new categories."""
    table = model._validated(_dense_table(X), NO_TARGET, False, {"skip_check_array": True})
    return as_numbers(columns_of(table), categories, feature_names(model))


def feature_names(model: Any) -> Sequence[str]:
    """Return the names of the model's columns, which are x0, x1 and so on if X had none."""
    names = getattr(model, "feature_names_in_", None)
    return [f"x{j}" for j in range(model.n_features_in_)] if names is None else list(names)


def check_categories(categories: Any, n_features: int) -> None:
    """Raise unless a stored model's categories are None or have an entry for each column."""
    if categories is None:
        return
    kinds = {None if own is None else np.ndim(own) for own in categories}
    if not isinstance(categories, list) or len(categories) != n_features or kinds - {None} != {1}:
        raise ValueError(f"its categories must be a list for {n_features} columns.")


def _dense_table(X: Matrix) -> Any:
    if sparse.issparse(X):
        raise UnsupportedOptionError("Categorical features are not supported with sparse inputs.")
    return as_table(X)
