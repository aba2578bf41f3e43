"""What a user sets on a model besides its parameters: its output, its requests and any notes."""

from typing import Any

from sklearn.utils._metadata_requests import SIMPLE_METHODS

from fastml._sklearn.parameters import OnLoss, defaults, library_of
from fastml._sklearn.private import output_setting
from fastml._sklearn.scorers import has_callbacks
from fastml._sklearn.transfer import shared


def carry_settings(source: Any, target: Any, on_loss: OnLoss) -> None:
    """Give `target` the settings of `source`, and tell `on_loss` of those that it cannot take."""
    state, lacking = vars(source), f"{library_of(type(target))}'s {type(target).__name__} has no"
    kind: type = type(source)
    fresh = kind(**shared(source, *defaults(kind)))
    notes = (name for name in state.keys() - vars(fresh) if "_" not in (name[0], name[-1]))
    vars(target).update(shared(source, *notes, output_setting()))
    if has_callbacks(source):
        on_loss(f"{lacking} callbacks.")
    if "_metadata_request" not in state:
        return
    usual, requests = fresh._get_metadata_request(), target._get_metadata_request()
    for method in SIMPLE_METHODS:
        request = getattr(requests, method)
        for name, alias in getattr(source._metadata_request, method).requests.items():
            if name in request.requests:
                request.add_request(param=name, alias=alias)
            elif alias and alias != getattr(usual, method).requests.get(name):
                on_loss(f"{lacking} {name} in {method}.")
    target._metadata_request = requests
