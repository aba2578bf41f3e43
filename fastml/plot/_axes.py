"""What the plots share: their axes, their labels and their scatter style."""

from collections.abc import Iterable
from typing import Any, TypeAlias

Axes: TypeAlias = Any  # matplotlib's, which is optional

LETTER_INCHES = 0.08  # the width of an average letter in matplotlib's default font
MAX_POINTS = 5_000  # a scatter of more points is rasterised, to keep a PDF small


def axes(ax: Axes, inches: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("fastml.plot needs matplotlib: install fastml-core[plot].") from error
    return pyplot.subplots(figsize=inches, layout="constrained")[1]


def escape_mathtext(name: object) -> str:
    """Return a name as text that matplotlib will not read as a formula."""
    return str(name).replace("$", r"\$")


def column_names(model: Any, n_columns: int, given: Iterable[object] | None = None) -> list[str]:
    """Return escaped column names: those given, else those of the model's fit, else x0, x1, ..."""
    numbered = (f"x{j}" for j in range(n_columns))
    names = getattr(model, "feature_names_in_", numbered) if given is None else given
    shown = [escape_mathtext(name) for name in names]
    if len(shown) != n_columns:
        raise ValueError(f"feature_names has {len(shown)} names for {n_columns} columns.")
    return shown


def scatter(ax: Axes, x: Any, y: Any, **style: Any) -> None:
    """Draw a scatter plot whose markers are smaller the more points there are."""
    area = min(max(6_000 / len(x), 1), 18)
    ax.scatter(x, y, s=area, alpha=0.6, linewidths=0, rasterized=len(x) > MAX_POINTS, **style)
