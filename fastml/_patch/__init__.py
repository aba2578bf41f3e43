"""Change how scikit-learn's objects compute, and leave what they are.

- `listed.py` names the classes and functions that are served, and `rules/` gives their parameters
  scikit-learn's meaning where fastml's differs.
- `switch.py` turns the patch on and off. It waits for scikit-learn's packages with `imports.py`,
  and gives their functions another body with `redirect.py`.
- `dispatch.py` is that body. It tries a `Call` on fastml, and otherwise runs scikit-learn's code.
- `workers.py` and `dask.py` take the patch to other processes, and `report.py` counts the calls.

Until a call is served, nothing here imports NumPy, scikit-learn or an estimator.
"""

import sys
from collections.abc import Iterable

from fastml._patch import switch, workers
from fastml._patch.listed import SERVED
from fastml.exceptions import InvalidParameterError


def patch_sklearn(names: str | Iterable[str] | None = None) -> None:
    """Let scikit-learn's estimators and functions compute with fastml.

    The classes stay scikit-learn's, and so does the fitted state, whatever the order of imports.
    A call that fastml cannot serve runs scikit-learn's code, and the log "fastml" says so.
    Patching again changes nothing.

    Parameters
    ----------
    names : str or iterable of str, optional
        The classes and functions to serve, such as "KMeans". The default is all that fastml can.

    Examples
    --------
    >>> import fastml
    >>> from sklearn.cluster import KMeans
    >>> fastml.patch_sklearn()
    >>> KMeans(1).fit([[0.0], [2.0]]).cluster_centers_  # fastml's solver
    array([[1.]])
    >>> fastml.unpatch_sklearn()
    """
    wanted = list(SERVED if names is None else [names] if isinstance(names, str) else names)
    for name in wanted:
        if not (isinstance(name, str) and name in SERVED):
            raise InvalidParameterError(f"Each name must be one of {tuple(SERVED)}; got {name!r}.")
    switch.turn_on(wanted)
    workers.follow()


def unpatch_sklearn() -> None:
    """Give scikit-learn its own code back, for every model, here and in workers."""
    switch.turn_off()
    workers.recall()
    if (neighbors := sys.modules.get("fastml._patch.rules.neighbors")) is not None:
        neighbors.add_trees()
