"""Write a C4.5 tree as text: as captions, as an outline, or as one rule for each leaf."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml._typing import Array
from fastml.solvers.c45 import C45Tree, children_of

PLAIN = re.compile(r"[\w.+\-/%]+")  # other names are quoted, so that none can pass for syntax


class TextLabels(NamedTuple):
    """The names and counts with which a tree is written out."""

    features: Sequence[str]
    categories: list[Array | None]
    classes: Array
    single_precision: Array  # the columns whose thresholds are written as float32
    cases: Array | None  # the counts of each class at each node; if None, weights are shown


class _Condition(NamedTuple):
    """A column equals a category, or lies above `low` and up to `high`."""

    feature: int
    category: float = np.nan
    low: float = -np.inf
    high: float = np.inf


class Caption(NamedTuple):
    """The text that describes one node."""

    node: int
    depth: int
    test: str  # the condition that leads to it
    prediction: str  # its most probable class, with its counts of cases


def captions(tree: C45Tree, wording: TextLabels) -> Iterator[Caption]:
    """Yield a caption for each node, in preorder."""
    for node, path in _walk(tree):
        test = _condition_text(path[-1], wording) if path else "all cases"
        yield Caption(node, len(path), test, _prediction(tree, node, wording))


def outline(tree: C45Tree, wording: TextLabels) -> str:
    """Return the tree as an indented outline."""
    lines = []
    for node, depth, test, prediction in captions(tree, wording):
        indented = "|   " * (depth - 1) + test
        if tree.feature[node] < 0:
            lines.append(f"{indented}: {prediction}\n")
        elif depth:
            total = _format_count(_class_counts(tree, node, wording).sum())
            lines.append(f"{indented} ({_with_unit(total, wording)})\n")
    return "".join(lines)


def rules(tree: C45Tree, wording: TextLabels) -> str:
    """Return a rule for each leaf, with those that cover most cases first.

    The bounds on one column merge into one range.
    """
    found = []
    for node, path in _walk(tree):
        if tree.feature[node] < 0:
            merged: dict[int, _Condition] = {}
            for new in path:
                old = merged.get(new.feature, new)
                merged[new.feature] = new._replace(
                    low=max(old.low, new.low), high=min(old.high, new.high)
                )
            tests = " AND ".join(
                _condition_text(condition, wording) for condition in merged.values()
            )
            premise = f"IF {tests} THEN" if tests else "ALWAYS"
            total = _class_counts(tree, node, wording).sum()
            found.append((total, f"{premise} {_prediction(tree, node, wording)}\n"))
    return "".join(line for _, line in sorted(found, key=lambda rule: -rule[0]))


def _walk(tree: C45Tree) -> Iterator[tuple[int, tuple[_Condition, ...]]]:
    """Yield each node in preorder, with the conditions that lead to it."""
    waiting: list[tuple[int, tuple[_Condition, ...]]] = [(0, ())]
    while waiting:
        node, path = waiting.pop()
        yield node, path
        if (feature := int(tree.feature[node])) < 0:
            continue
        children, threshold = children_of(tree, node), tree.threshold[node]
        if np.isnan(threshold):
            tests = [_Condition(feature, category) for category in tree.category[children]]
        else:
            tests = [_Condition(feature, high=threshold), _Condition(feature, low=threshold)]
        waiting += [(i, (*path, test)) for i, test in enumerate(tests, children.start)][::-1]


def _condition_text(condition: _Condition, wording: TextLabels) -> str:
    feature, category, *bounds = condition
    name, categories = quoted(wording.features[feature]), wording.categories[feature]
    if categories is not None:
        return f"{name} = {quoted(categories[int(category)])}"
    kind = np.float32 if wording.single_precision[feature] else np.float64
    low, high = (str(kind(bound)).removesuffix(".0") for bound in bounds)
    if np.isinf(bounds).any():
        return f"{name} <= {high}" if np.isinf(condition.low) else f"{name} > {low}"
    return f"{low} < {name} <= {high}"


def _prediction(tree: C45Tree, node: int, wording: TextLabels) -> str:
    """Describe the predicted class, which class weights can make a minority of the node's cases."""
    predicted, counts_by_class = (
        tree.class_weights[node].argmax(),
        _class_counts(tree, node, wording),
    )
    right, total = counts_by_class[predicted], counts_by_class.sum()
    counted = _with_unit(f"{_format_count(right)} of {_format_count(total)}", wording)
    return f"{quoted(wording.classes[predicted])} ({counted}, {right / total:.0%})"


def _class_counts(tree: C45Tree, node: int, wording: TextLabels) -> Array:
    return np.asarray((tree.class_weights if wording.cases is None else wording.cases)[node])


def _with_unit(amount: str, wording: TextLabels) -> str:
    return f"weight {amount}" if wording.cases is None else f"{amount} cases"


def _format_count(weight: float) -> str:
    return f"{weight:.1f}".removesuffix(".0") if weight >= 1 else f"{weight:.2g}"


def quoted(name: Any) -> str:
    """Return a name as text, in quotes unless it is plain."""
    return str(name) if PLAIN.fullmatch(str(name)) else repr(str(name))
