"""Run code that was written for scikit-learn on fastml's estimators.

Only the names in scikit-learn's public packages are replaced. Its private modules keep their
classes, so its pickles, which name those modules, load as they always did. `pickles.py` deals with
the classes that have no private module.
"""

import sys
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from types import ModuleType

from fastml import _checks
from fastml._patch.listed import PACKAGE_OF, replaced
from fastml._patch.pickles import store_as_usual, store_by_name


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

    wanted = PACKAGE_OF if names is None else [names] if isinstance(names, str) else names
    chosen = [_checks.choice("Each name", name, PACKAGE_OF) for name in wanted]
    # This imports all of scikit-learn now, so that its ensembles keep the trees whose insides they
    # know, in whatever order a program imports them.
    for name in sklearn.__all__:
        getattr(sklearn, name)
    for name in set(chosen).difference(replaced):
        package = _package_of(name)
        namespace = vars(package)
        replaced[name] = namespace[name]
        store_by_name(replaced[name])
        namespace.update(__getattr__=partial(_replace, package), __dir__=partial(_names, package))
        del namespace[name]  # last, so that another thread never finds the name missing


def unpatch_sklearn() -> None:
    """Give scikit-learn its names back. What was imported or made in between stays as it is."""
    for name, original in replaced.items():
        namespace = vars(_package_of(name))
        namespace[name] = original
        store_as_usual(original)
        for hook in "__getattr__", "__dir__":
            namespace.pop(hook, None)
    replaced.clear()


def _package_of(name: str) -> ModuleType:
    return import_module(f"sklearn.{PACKAGE_OF[name]}")


def _replace(package: ModuleType, name: str) -> type:
    """Put a stand-in in place when a program first asks for it, and so import only what it uses."""
    import sklearn

    if name not in replaced or _package_of(name) is not package:
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
    if sys._getframe(1).f_globals.get("__name__", "").startswith(f"fastml.{PACKAGE_OF[name]}."):
        return replaced[name]  # fastml's trees and forests extend scikit-learn's own

    from fastml._patch.fallback import log, unknown_parameters
    from fastml._patch.stand_in import stand_in

    chosen = stand_in(name)
    if unknown := unknown_parameters(chosen):
        message = "%s stays on scikit-learn %s, which has added or changed %s. Upgrade fastml."
        log.warning(message, name, sklearn.__version__, ", ".join(unknown))
        chosen = replaced[name]
    setattr(package, name, chosen)
    return chosen


def _names(package: ModuleType) -> set[str]:
    return {*vars(package), *(name for name in replaced if _package_of(name) is package)}
