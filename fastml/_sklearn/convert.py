"""`to_sklearn` and `from_sklearn`. They import scikit-learn only when they are called."""

from typing import Any

from fastml.exceptions import UnsupportedOptionError, warn


def to_sklearn(model: Any, *, round_splits: bool = False) -> Any:
    """Return scikit-learn's own estimator with the same parameters and the same answers.

    The result holds nothing of fastml's, so it suits every tool that takes scikit-learn's models,
    and opens where fastml is not installed. `model` is not changed, and shares no array with it.

    Parameters
    ----------
    model : estimator
        Fitted or not. It may be a pipeline, a search or any other estimator that holds models.
    round_splits : bool, default=False
        Whether to accept a tree with a split that float32 cannot express. scikit-learn casts rows
        to float32, so those that match such a threshold to seven digits may take the other branch.

    Returns
    -------
    estimator

    Raises
    ------
    UnsupportedOptionError
        If some part has no counterpart, or would answer otherwise. The message gives the reason.

    Warns
    -----
    UserWarning
        If a fitted model loses a parameter that only a later fit would use, such as
        `penalty_weights`. A model that is not fitted is refused instead.

    Examples
    --------
    >>> import fastml
    >>> from fastml.linear_model import Ridge
    >>> model = fastml.to_sklearn(Ridge().fit([[0.0], [2.0]], [0.0, 3.0]))
    >>> type(model).__module__.split(".")[0], model.predict([[1.0]]).tolist()
    ('sklearn', [1.5])
    """
    from fastml import _checks
    from fastml._sklearn.conversions import Export

    return _run(Export(model, _checks.boolean("round_splits", round_splits)), model)


def from_sklearn(model: Any) -> Any:
    """Return fastml's estimator with the same parameters and the same answers.

    `model` is not changed, and shares no array with the result.

    Parameters
    ----------
    model : estimator
        Fitted or not. It may be a pipeline, a search or any other estimator that was given models.
        Its parts that fastml lacks stay scikit-learn's, and so do subclasses.

    Returns
    -------
    estimator

    Raises
    ------
    UnsupportedOptionError
        If no part has a counterpart, or one would answer otherwise. The message gives the reason.

    Examples
    --------
    >>> import fastml
    >>> from sklearn.linear_model import Ridge
    >>> model = fastml.from_sklearn(Ridge().fit([[0.0], [2.0]], [0.0, 3.0]))
    >>> type(model), model.predict([[1.0]]).tolist()
    (<class 'fastml.linear_model.Ridge'>, [1.5])
    """
    from fastml._sklearn.conversions import Import

    conversion = Import(model)
    converted = _run(conversion, model)
    if not conversion.found:
        raise UnsupportedOptionError(
            f"fastml has no counterpart of {type(model).__name__}, or of a model that it was given."
        )
    return converted


def _run(conversion: Any, model: Any) -> Any:
    converted = conversion.of(model)
    for reason in conversion.losses:
        warn(f"{reason} The converted model answers the same, but a new fit of it will differ.")
    return converted
