"""Lend the patch to the workers of a Dask client, with a plugin, before it submits any work."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from distributed import WorkerPlugin

from fastml._patch import switch
from fastml._patch.dispatch import log
from fastml._patch.redirect import innermost

SUBMITTING = "submit", "map", "get", "compute", "persist"

_loans: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # what each client's workers were lent


class _Plugin(WorkerPlugin):
    def __init__(self, loan: Any) -> None:
        self.loan = loan

    def setup(self, worker: Any) -> None:
        self.loan.take()

    def teardown(self, worker: Any) -> None:
        self.loan.give_back()


def follow(client_class: type, current_loan: Callable[[], Any]) -> None:
    """Let every client bring its workers up to date before it submits, and when it closes."""
    for name in SUBMITTING:
        _before(client_class, name, lambda client: _lend(client, current_loan()))
    _before(client_class, "close", _take_back)


def recall() -> None:
    """Take the patch back from the workers of all clients."""
    for client in list(_loans):
        _take_back(client)


def _before(client_class: type, name: str, action: Callable[[Any], None]) -> None:
    if (function := innermost(client_class, name)) is None:
        return
    redirect = switch.redirected(function)

    def call(client: Any, /, *arguments: Any, **options: Any) -> Any:
        action(client)
        return redirect.original(client, *arguments, **options)

    redirect.to(call)


def _can_wait(client: Any) -> bool:
    """A client cannot wait within its event loop. joblib submits there, and lends with its task."""
    return bool(client.status == "running" and not client.asynchronous)


def _lend(client: Any, loan: Any) -> None:
    if not (switch.chosen and _can_wait(client)) or _loans.get(client) == loan:
        return
    _loans[client] = loan
    try:
        client.register_plugin(_Plugin(loan), name=f"fastml-{client.id}")
    except ImportError as fault:
        log.warning("Dask's workers run on scikit-learn: %s", fault)


def _take_back(client: Any) -> None:
    if _loans.pop(client, None) is not None and _can_wait(client):
        with suppress(OSError, ValueError):  # the cluster is gone, or never had the plugin
            client.unregister_worker_plugin(f"fastml-{client.id}")
