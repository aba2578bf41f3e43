"""The plots of trees, with the root at the left and one line of the figure for each leaf."""

from collections import defaultdict
from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.metrics._counts import event_index
from fastml.plot._axes import Axes, axes, escape_mathtext
from fastml.solvers.c45 import checked_tree
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, _cart_text
from fastml.tree._c45_text import Caption, captions

# What is drawn by default, and the most that can be: a figure is at most 65,536 pixels long.
DEFAULT_LINES, MAX_LINES = 40, 1_000
DEFAULT_DEPTH, MAX_DEPTH = 5, 50
MAX_LISTED = 8  # categories in one box
FONT_POINTS = 9
LINE_INCHES, LETTER_INCHES = 0.5, 0.075
GAP_LETTERS = 5  # between two columns of boxes
SCALE_INCHES = 0.8  # the height of the colour bar, with its labels
DEEPEST_SHADE = 0.55  # of the colour map, so that black text stays legible


def c45_tree(
    model: C45Classifier, max_depth: int | None = None, *, event: Any = None, ax: Axes = None
) -> Axes:
    """Draw a C4.5 tree. Each box has the test that leads to it, and its likeliest class.

    With two classes, a box is shaded by the risk of the event: its share of the node's training
    cases, whatever the class weights. With more, the colour is the likeliest class's, and is deeper
    the purer the node. "…" marks where the picture stops and the tree goes on.

    Parameters
    ----------
    model : C45Classifier
        A fitted tree.
    max_depth : int, optional
        The number of levels to draw below the root. At most 1,000 leaves are drawn. The default is
        five levels, or fewer if there would be more than 40 leaves.
    event : label, optional
        The class whose risk is shaded, among any number of classes. Of two, the default is the
        second of `classes_`.
    ax : matplotlib Axes, optional
        By default a figure is made that is large enough for the text.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(model, C45Classifier):
        raise TypeError(f"model must be a C45Classifier; got {type(model).__name__}.")
    tree = checked_tree(model.tree_)
    wording, classes = model._text_labels(), model.classes_.tolist()
    shaded = event_index(classes, event) if event is not None or len(classes) == 2 else None
    cases = tree.class_weights if wording.cases is None else wording.cases
    risks = None if shaded is None else (cases[:, shaded], cases.sum(axis=1), classes[shaded])
    nodes = list(captions(tree, wording))
    return _draw(nodes, tree.n_children, max_depth, tree.class_weights, risks, ax)


def cart_tree(
    model: DecisionTreeClassifier | DecisionTreeRegressor,
    max_depth: int | None = None,
    *,
    event: Any = None,
    ax: Axes = None,
) -> Axes:
    """Draw a CART tree. Each box has the threshold or the categories that lead to it.

    Classes are coloured as `c45_tree` does, but by their share of the node's weight. The boxes of a
    regression tree, or of several targets, are white.

    Parameters
    ----------
    model : DecisionTreeClassifier or DecisionTreeRegressor
        A fitted tree of fastml's, such as one of a forest's `estimators_`.
    max_depth, event, ax
        As in `c45_tree`.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(model, DecisionTreeClassifier | DecisionTreeRegressor):
        raise TypeError(f"model must be a CART tree of fastml's; got {type(model).__name__}.")
    tree, shares, risks = model._fitted_tree(), None, None
    if isinstance(model, DecisionTreeClassifier) and model.n_outputs_ == 1:
        shares, classes = tree.value, np.asarray(model.classes_).tolist()
        if event is not None or len(classes) == 2:
            shaded = event_index(classes, event)
            risks = shares[:, shaded], np.ones(len(shares)), classes[shaded]
    elif event is not None:
        raise ValueError("event needs a tree of classes, with one target.")
    deepest = DEFAULT_DEPTH if max_depth is None else _checked_depth(max_depth)
    nodes = list(_cart_text.captions(model, deepest, MAX_LISTED))
    return _draw(nodes, 2 * (tree.nodes["left_child"] >= 0), max_depth, shares, risks, ax)


def _draw(
    nodes: list[Caption],
    n_children: Array,
    max_depth: int | None,
    class_weights: Array | None,
    risks: tuple[Array, Array, Any] | None,
    ax: Axes,
) -> Axes:
    """Draw captions in preorder. `risks` are each node's events and cases, and the event."""
    depth = _depth_to_draw(n_children, nodes, max_depth)
    nodes = [caption for caption in nodes if caption.depth <= depth]
    leaves = [each.node for each in nodes if each.depth == depth or not n_children[each.node]]
    line = {node: float(place) for place, node in enumerate(leaves)}
    text, widths = {}, np.zeros(1 + max(each.depth for each in nodes))
    children, orphans = {}, defaultdict[int, list[int]](list)
    for node, level, test, prediction in reversed(nodes):  # children before their parents
        is_truncated = level == depth and n_children[node]
        text[node] = f"{test}\n{prediction}{' …' if is_truncated else ''}"
        widths[level] = max(widths[level], *map(len, text[node].splitlines()))
        children[node] = orphans.pop(level + 1, [])[::-1]
        orphans[level].append(node)
        if node not in line:
            line[node] = (line[children[node][0]] + line[children[node][-1]]) / 2
    left = np.r_[0, np.cumsum(widths + GAP_LETTERS)]

    height = len(leaves) * LINE_INCHES + 0.2 + SCALE_INCHES * (risks is not None)
    ax = axes(ax, (left[-1] * LETTER_INCHES, height))
    drawn = [caption.node for caption in nodes]
    if risks is not None:
        colors = _shade_by_risk(ax, risks[0][drawn] / risks[1][drawn], risks[2])
    elif class_weights is not None:
        colors = list(map(_class_color, class_weights[drawn]))
    else:
        colors = [np.ones(3)] * len(drawn)
    for (node, level, *_), color in zip(nodes, colors, strict=True):
        box = {"boxstyle": "round", "facecolor": color, "linewidth": 0.6}
        ax.text(
            left[level],
            line[node],
            escape_mathtext(text[node]),
            va="center",
            size=FONT_POINTS,
            bbox=box,
        )
        for child in children[node]:
            fork = left[level + 1] - GAP_LETTERS / 2
            path = [left[level], fork, fork, left[level + 1]]
            ax.plot(path, np.repeat([line[node], line[child]], 2), color="0.4", linewidth=0.8)
    ax.set(xlim=(-1, left[-1] - GAP_LETTERS), ylim=(len(leaves) - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _checked_depth(max_depth: object) -> int:
    return _checks.integer("max_depth", max_depth, 1, MAX_DEPTH)


def _depth_to_draw(n_children: Array, nodes: list[Caption], max_depth: int | None) -> int:
    depths = [caption.depth for caption in nodes]
    branches = n_children[[caption.node for caption in nodes]]
    # The leaves drawn if the plot stops below each depth. A test replaces one leaf by its branches.
    leaves = 1 + np.cumsum(np.bincount(depths, np.maximum(branches - 1, 0), MAX_DEPTH))
    if max_depth is None:
        depth = int(np.clip(np.count_nonzero(leaves <= DEFAULT_LINES), 1, DEFAULT_DEPTH))
    else:
        depth = _checked_depth(max_depth)
    if leaves[depth - 1] > MAX_LINES:
        raise ValueError(
            f"To depth {depth} the tree has {leaves[depth - 1]:,.0f} ends, and at most "
            f"{MAX_LINES:,} are drawn. Lower max_depth, or use export_text."
        )
    return depth


def _shade_by_risk(ax: Axes, risks: Array, event: Any) -> list[Array]:
    """Return the colour of each risk, and draw their scale. It ends at the highest risk drawn."""
    from matplotlib import cm, colormaps, colors, ticker

    shades = colors.ListedColormap(colormaps["Reds"](np.linspace(0, DEEPEST_SHADE, 256)))
    scale = cm.ScalarMappable(colors.Normalize(0, risks.max() or 1), shades)
    bar_share = 0.12 / ax.figure.get_figheight()  # 0.12 inches, however many leaves there are
    bar = ax.figure.colorbar(
        scale,
        ax=ax,
        location="bottom",
        fraction=2 * bar_share,
        pad=bar_share,
        aspect=25,
        format=ticker.PercentFormatter(1),
    )
    bar.set_label(f"risk of {escape_mathtext(repr(event))}", size=FONT_POINTS)
    bar.ax.tick_params(labelsize=FONT_POINTS)
    return list(scale.to_rgba(risks))


def _class_color(class_weights: Array) -> Array:
    """Return the colour of a node's box. It is opaque, to hide the line that starts behind it."""
    from matplotlib.colors import to_rgb

    purity = class_weights.max() / class_weights.sum()
    return np.asarray(1 - 0.5 * purity**2 * (1 - np.array(to_rgb(f"C{class_weights.argmax()}"))))
