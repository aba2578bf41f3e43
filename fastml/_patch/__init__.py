"""Run code that was written for scikit-learn on fastml's estimators.

Only the names in scikit-learn's public packages are replaced. Its private modules keep their
classes, so its pickles, which name those modules, load as they always did.
"""

from collections.abc import Iterable
from importlib import import_module

from fastml import _checks
from fastml._patch.listed import PACKAGE_OF

_replaced: dict[str, type] = {}


def patch_sklearn(names: str | Iterable[str] | None = None) -> None:
    """Put fastml's estimators under scikit-learn's names, for all later imports.

    An estimator made from such a name hands a fit that fastml refuses to scikit-learn, and says so
    in the log "fastml". Patching again changes nothing. A class to which a later scikit-learn has
    added a parameter, or another default, is left in place, and the log says so.

    Parameters
    ----------
    names : str or iterable of str, optional
        The estimators to replace, such as "KMeans". The default is all of `fastml.patched`.

    Examples
    --------
    >>> import fastml
    >>> fastml.patch_sklearn()
    >>> from sklearn.cluster import KMeans
    >>> KMeans
    <class 'fastml.patched.KMeans'>
    >>> fastml.unpatch_sklearn()
    """
    import sklearn

    from fastml._patch.fallback import log, unknown_parameters
    from fastml._patch.stand_in import stand_in

    wanted = PACKAGE_OF if names is None else [names] if isinstance(names, str) else names
    classes = {name: stand_in(_checks.choice("Each name", name, PACKAGE_OF)) for name in wanted}
    # This imports all of scikit-learn now, so that its ensembles keep the trees whose insides they
    # know, in whatever order a program imports them.
    for name in sklearn.__all__:
        getattr(sklearn, name)
    for name, replacement in classes.items():
        if unknown := unknown_parameters(replacement):
            message = "%s stays on scikit-learn %s, which has added or changed %s. Upgrade fastml."
            log.warning(message, name, sklearn.__version__, ", ".join(unknown))
            continue
        package = import_module(f"sklearn.{PACKAGE_OF[name]}")
        _replaced.setdefault(name, getattr(package, name))
        setattr(package, name, replacement)


def unpatch_sklearn() -> None:
    """Give scikit-learn its names back. What was imported or made in between stays as it is."""
    while _replaced:
        name, original = _replaced.popitem()
        setattr(import_module(f"sklearn.{PACKAGE_OF[name]}"), name, original)
