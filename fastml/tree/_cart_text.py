"""Write a CART tree as text: as a caption for each node, or as an outline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._layouts.tree import LEAF
from fastml.solvers.tree import Tree, left_codes, validated_nodes
from fastml.tree._c45_text import Caption, quoted
from fastml.tree._categories import feature_names


def captions(model: Any, max_depth: int, width: int | None = None) -> Iterator[Caption]:
    """Yield each node's caption down to `max_depth`, in preorder, with up to `width` categories."""
    tree, names = model._fitted_tree(), feature_names(model)
    nodes, waiting = validated_nodes(tree), [(0, "all rows")]
    categories = model.categories_
    while waiting:
        index, test = waiting.pop()
        node, depth = nodes[index], int(tree.depth[index])
        yield Caption(index, depth, test, _prediction(model, tree, index))
        if node["left_child"] != LEAF and depth < max_depth:
            column = node["feature"]
            left, right = _tests(tree, index, quoted(names[column]), categories[column], width)
            waiting += [(int(node["right_child"]), right), (int(node["left_child"]), left)]


def outline(model: Any, max_depth: int) -> str:
    """Return the tree as an indented outline. "…" marks where it is cut off."""
    lines, is_leaf = [], model._fitted_tree().nodes["left_child"] == LEAF
    for node, depth, test, prediction in captions(model, max_depth):
        indented = "|   " * (depth - 1) + test
        if is_leaf[node] or depth == max_depth:
            lines.append(f"{indented}: {prediction}{'' if is_leaf[node] else ' …'}\n")
        elif depth:
            lines.append(f"{indented}\n")
    return "".join(lines)


def _tests(tree: Tree, index: int, name: str, categories: Any, width: int | None) -> list[str]:
    """Return the conditions that lead to a split's children.

    Missing values are named where they do not simply follow the heavier child.
    """
    node, weights = tree.nodes[index], tree.nodes["weighted_n_node_samples"]
    threshold, missing_left = node["threshold"], bool(node["missing_go_to_left"])
    if np.isinf(threshold):
        return [
            f"{name} is {'missing' if left == missing_left else 'known'}" for left in (True, False)
        ]
    if tree.left_categories is None or categories is None:
        number = f"{threshold:.7g}" if abs(threshold) < 1e6 else repr(float(threshold))
        tests = [f"{name} <= {number}", f"{name} > {number}"]
    else:
        left = np.isin(np.arange(len(categories)), left_codes(tree, index))
        tests = [f"{name} in {{{_listed(categories[own], width)}}}" for own in (left, ~left)]
    if missing_left != (weights[node["left_child"]] > weights[node["right_child"]]):
        tests[not missing_left] += " or missing"
    return tests


def _listed(categories: Any, width: int | None) -> str:
    shown = list(map(quoted, categories[:width]))
    n_more = len(categories) - len(shown)
    return ", ".join(shown) + f" and {n_more} more" * (n_more > 0)


def _prediction(model: Any, tree: Tree, index: int) -> str:
    """Describe a node's prediction of each target, with its rows and the classes' shares."""
    values = tree.value[index].reshape(model.n_outputs_, -1)
    n_rows = int(tree.nodes["n_node_samples"][index])
    rows = f"{n_rows} row{'s' * (n_rows != 1)}"
    if not hasattr(model, "classes_"):
        return f"{', '.join(f'{value:.4g}' for value in values[:, 0])} ({rows})"
    classes = model.classes_ if model.n_outputs_ > 1 else [model.classes_]
    names = (quoted(own[line.argmax()]) for own, line in zip(classes, values, strict=True))
    return f"{', '.join(names)} ({rows}, {', '.join(f'{s:.0%}' for s in values.max(axis=1))})"
