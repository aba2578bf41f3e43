"""Keep an estimator's parameters on their columns, when it is given only some of the columns.

`categorical_features=[2]` means the third column of the whole table. In a subset that column has
another index, or none. Such parameters are rewritten for each subset, or else refused.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from fastml._crossval.nested import GRIDS
from fastml._typing import Matrix
from fastml.exceptions import InvalidParameterError

COLUMN_LISTS = {"categorical_features", "discrete_features"}  # indices, names or a mask
# Parameters with an entry for each column, in the classes whose name has one of these endings.
FOR_EACH_COLUMN = {
    "alpha": ("NB",),
    "categories": ("Encoder",),
    "drop": ("OneHotEncoder",),
    "max_value": ("IterativeImputer",),
    "min_categories": ("CategoricalNB",),
    "min_value": ("IterativeImputer",),
    "monotonic_cst": ("",),
    "n_bins": ("KBinsDiscretizer",),
    "penalty_weights": ("",),
}
POINTS = {"init", "knots", "means_init", "seeds"}  # tables with the columns of X
METRIC_VECTORS = {"V", "w"}
SUGGESTS_COLUMNS = re.compile(r"(^|_)(features?|columns?|cols?|indices|variables|constraints|cst)$")


class ColumnSubset(NamedTuple):
    """The columns that an estimator was written for, and those of them that it will get."""

    names: list[Any]  # None where a column has no name
    kept: list[int]
    table: Matrix = None  # the whole of X, for a function that picks columns


def has_column_parameters(estimator: Any) -> bool:
    """Return whether any parameter of `estimator`, at any depth, refers to particular columns."""
    return any(_column_parameters(estimator))


def for_columns(estimator: Any, columns: ColumnSubset) -> Any:
    """Return a clone that treats the kept columns as `estimator` treats them among all columns."""
    model = clone(estimator)
    _rewrite(model, columns)
    return model


def _rewrite(part: Any, columns: ColumnSubset) -> None:
    """Rewrite in place the parameters of `part`, and of its sub-estimators, for the subset."""
    if isinstance(part, Pipeline):
        steps = [step for _, step in part.steps]
        while steps:
            _rewrite(step := steps.pop(0), columns)
            if not _keeps_columns(step):
                _refuse_any(steps, f"of the output of {type(step).__name__}")
                return
    elif isinstance(part, ColumnTransformer):
        _rewrite_transformers(part, columns)
    elif _is_estimator(part):
        for name, value in part.get_params(deep=False).items():
            if name in GRIDS:
                _refuse(_in_grids(part, value), "among the candidates of a search")
            elif _refers_to_columns(type(part).__name__, name, value):
                part.set_params(**{name: _rewritten(name, value, columns)})
            elif name == "final_estimator":  # it gets the predictions of a stack
                _refuse_any([value] if part.passthrough else [], "in a stack's final estimator")
            elif not (isinstance(part, TransformedTargetRegressor) and name == "transformer"):
                _rewrite(value, columns)
    elif isinstance(part, list | tuple):
        for item in part:
            _rewrite(item, columns)


def _rewrite_transformers(part: ColumnTransformer, columns: ColumnSubset) -> None:
    new_indices = {index: new for new, index in enumerate(columns.kept)}
    transformers, listed, has_output = [], set[int](), False
    for name, transformer, selection in part.transformers:
        if _picks_by_function(selection, columns):
            selection = selection(columns.table)
        if callable(selection):
            _refuse_any([transformer, part.remainder], "where a function picks the columns")
            transformers.append((name, transformer, selection))
            has_output = True
            continue
        indices = _column_indices(f"The transformer {name!r}", selection, columns.names)
        listed.update(indices)
        found = [new_indices[index] for index in indices if index in new_indices]
        _rewrite_on(transformer, indices, columns)
        has_output |= bool(found) and transformer != "drop"
        is_single = found and isinstance(selection, str | Integral)  # it then gets a 1D column
        transformers.append((name, transformer, found[0] if is_single else found))
    rest = [index for index in range(len(columns.names)) if index not in listed]
    _rewrite_on(part.remainder, rest, columns)
    if not (has_output or (part.remainder != "drop" and new_indices.keys() - listed)):
        dropped = [columns.names[index] or index for index in columns.kept]
        raise InvalidParameterError(
            f"The ColumnTransformer drops the columns {dropped}, so it cannot score them alone. "
            "Leave them out of X, or pass them through."
        )
    part.set_params(transformers=transformers)


def _picks_by_function(selection: Any, columns: ColumnSubset) -> bool:
    """Return whether `selection` is a function that must be evaluated on the whole table.

    A `make_column_selector` need not be: it goes by names and types, which hold in any subset.
    """
    if not callable(selection) or isinstance(selection, make_column_selector):
        return False
    if columns.table is None:
        _refuse(iter(["A function in a ColumnTransformer"]), "inside another ColumnTransformer")
    return True


def _rewrite_on(transformer: Any, indices: list[int], columns: ColumnSubset) -> None:
    """Rewrite a transformer that was written for the columns at `indices`."""
    present = set(columns.kept)
    if kept := [i for i, index in enumerate(indices) if index in present]:
        _rewrite(transformer, ColumnSubset([columns.names[index] for index in indices], kept))


def _rewritten(name: str, value: Any, columns: ColumnSubset) -> Any:
    """Return the value that a parameter which refers to columns must have for the kept columns."""
    if isinstance(value, partial):
        options = {
            key: _rewritten(key, option, columns) if _refers_to_columns("", key, option) else option
            for key, option in value.keywords.items()
        }
        return partial(value.func, *value.args, **options)
    if name in COLUMN_LISTS:
        return np.isin(columns.kept, _column_indices(name, value, columns.names))
    if name == "interaction_cst":
        allowed = [set(_column_indices(name, list(group), columns.names)) for group in value]
        found = [[i for i, j in enumerate(columns.kept) if j in group] for group in allowed]
        return [group for group in found if group] or None
    if name == "monotonic_cst" and isinstance(value, Mapping):
        signs = dict(
            zip(_column_indices(name, list(value), columns.names), value.values(), strict=True)
        )
        return [signs.get(index, 0) for index in columns.kept]
    if name == "metric_params" and "VI" not in value:
        return {
            key: _kept_entries(f"{name}[{key!r}]", option, columns)
            if key in METRIC_VECTORS
            else option
            for key, option in value.items()
        }
    if name in POINTS:
        return np.transpose(_kept_entries(name, np.transpose(value), columns))
    if name in FOR_EACH_COLUMN:
        return _kept_entries(name, value, columns)
    raise _refusal(name, "in a way that cannot be carried over to a subset")


def _kept_entries(name: str, values: Any, columns: ColumnSubset) -> Any:
    if len(values) != len(columns.names):
        raise InvalidParameterError(
            f"{name} must have an entry for each of {len(columns.names)} columns; "
            f"got {len(values)}."
        )
    listed = list(values)
    kept = [listed[index] for index in columns.kept]
    return kept if isinstance(values, list | tuple) else np.array(kept)


def _column_indices(owner: str, selection: Any, names: list[Any]) -> list[int]:
    """Return the indices of the columns that an index, name, slice, mask or list stands for."""
    all_indices = range(len(names))

    def index(item: Any) -> int:
        if isinstance(item, str) and item in names:
            return names.index(item)
        if isinstance(item, Integral) and -len(names) <= int(item) < len(names):
            return all_indices[int(item)]
        raise InvalidParameterError(f"{owner} lists {item!r}, which is no column.")

    if isinstance(selection, slice):
        start = index(selection.start) if isinstance(selection.start, str) else selection.start
        stop = index(selection.stop) + 1 if isinstance(selection.stop, str) else selection.stop
        return list(all_indices[start : stop : selection.step])
    listed = [selection] if isinstance(selection, str | Integral) else list(selection)
    if listed and all(isinstance(item, bool | np.bool_) for item in listed):
        mask = _kept_entries(owner, listed, ColumnSubset(names, list(all_indices)))
        return [j for j in all_indices if mask[j]]
    return list(map(index, listed))


def _refers_to_columns(owner: str, name: str, value: Any) -> bool:
    """Return whether a parameter of the class named `owner` refers to particular columns."""
    if isinstance(value, partial):
        return any(_refers_to_columns("", *option) for option in value.keywords.items())
    if name == "metric_params":
        return isinstance(value, Mapping) and bool(value.keys() & {*METRIC_VECTORS, "VI"})
    if isinstance(value, str) or _is_estimator(value) or not np.iterable(value):
        return False
    if name in POINTS:
        return np.asarray(value).ndim == 2
    if (
        name in COLUMN_LISTS
        or name == "interaction_cst"
        or owner.endswith(FOR_EACH_COLUMN.get(name, ()))
    ):
        return True
    return SUGGESTS_COLUMNS.search(name) is not None and _holds_indices(value)


def _holds_indices(value: Any) -> bool:
    """Return whether `value` holds indices or a mask. Names cannot shift to another column."""
    if isinstance(value, Integral | np.bool_ | slice):
        return True
    return np.iterable(value) and not isinstance(value, str) and any(map(_holds_indices, value))


def _column_parameters(part: Any, by_name: bool = True) -> Iterator[str]:
    """Yield a description of each parameter in `part` that refers to columns.

    Without `by_name`, a parameter that refers to them only by their names is left out.
    """
    if isinstance(part, list | tuple):
        for item in part:
            yield from _column_parameters(item, by_name)
    elif _is_estimator(part):
        owner = type(part).__name__
        if isinstance(part, ColumnTransformer):
            selection = [each[2] for each in part.transformers]
            if by_name or _holds_indices(selection):
                yield "ColumnTransformer's list of columns"
        for name, value in part.get_params(deep=False).items():
            if name in GRIDS:
                yield from _in_grids(part, value)
            elif not _refers_to_columns(owner, name, value):
                yield from _column_parameters(value, by_name)
            elif by_name or name not in {*COLUMN_LISTS, "monotonic_cst"} or _holds_indices(value):
                yield f"{owner}'s {name}"


def _in_grids(search: Any, grids: Any) -> Iterator[str]:
    """Yield a description of each candidate of a search that refers to columns."""
    parts = search.estimator.get_params()
    for grid in [grids] if isinstance(grids, Mapping) else grids:
        for key, candidates in grid.items():
            path, _, name = key.rpartition("__")
            owner = type(parts.get(path, search.estimator)).__name__
            for value in candidates if np.iterable(candidates) else ():
                is_listed = name == "transformers" or _refers_to_columns(owner, name, value)
                yield from [key] if is_listed else _column_parameters(value)


def _keeps_columns(step: Any) -> bool:
    """Return whether a pipeline's step passes on each column at the same index."""
    if isinstance(step, Pipeline):
        return all(_keeps_columns(inner) for _, inner in step.steps)
    if isinstance(step, KNNImputer | SimpleImputer):
        return not step.add_indicator
    if isinstance(step, TargetEncoder):  # it makes a column for each class
        return False
    return step is None or isinstance(step, str | OneToOneFeatureMixin)


def _is_estimator(part: Any) -> bool:
    return hasattr(part, "get_params") and not isinstance(part, type | FrozenEstimator)


def _refuse_any(parts: list[Any], where: str) -> None:
    _refuse(_column_parameters(parts, by_name=False), where)


def _refuse(parameters: Iterator[str], where: str) -> None:
    for parameter in parameters:
        raise _refusal(parameter, where)


def _refusal(parameter: str, where: str) -> InvalidParameterError:
    return InvalidParameterError(
        f"{parameter} refers to columns {where}. It would fall on other columns as the selector "
        "leaves some out. Remove it, or prepare the columns before the selector."
    )
