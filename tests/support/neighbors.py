"""What the tests of the neighbours, and of all the estimators with an index, share."""

import copy
import pickle
from contextlib import contextmanager
from unittest import mock

import pytest
import skops.io

from fastml.solvers.neighbors import routes


@contextmanager
def by_route(name=None):
    """Send queries down this route, if their table has it. Yields a list of the routes taken."""
    choose_route, taken = routes.choose_route, []

    def choose(table, *query):
        has_route = name and table.is_euclidean and (table.suits_tree or name != "tree")
        taken.append(name if has_route else choose_route(table, *query))
        return taken[-1]

    with mock.patch.object(routes, "choose_route", choose):
        yield taken


def stored_copies(model):
    """The model after pickle, and after skops, which must meet no class but the model's own."""
    stored = skops.io.dumps(model)
    name = f"{type(model).__module__}.{type(model).__name__}"
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert [kind for kind in untrusted if not kind.startswith("scipy.sparse")] == [name]
    return pickle.loads(pickle.dumps(model)), skops.io.loads(stored, trusted=untrusted)


def assert_refused_on_loading(model, name, damage):
    """Change an attribute, or remove it if `damage` is None. The checksum then matches."""
    model = copy.deepcopy(model)
    if damage is None:
        delattr(model, name)
    else:
        setattr(model, name, damage(getattr(model, name)))
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))
