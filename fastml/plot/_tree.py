"""The plot of a C4.5 tree, with the root at the left and one line of the figure for each leaf."""

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.plot._axes import Axes, axes, escape_mathtext
from fastml.solvers.c45 import C45Tree, checked_tree, children_of
from fastml.tree import C45Classifier
from fastml.tree._c45_text import Caption, captions

# What is drawn by default, and the most that can be: a figure is at most 65,536 pixels long.
DEFAULT_LINES, MAX_LINES = 40, 1_000
DEFAULT_DEPTH, MAX_DEPTH = 5, 50
FONT_POINTS = 9
LINE_INCHES, LETTER_INCHES = 0.5, 0.075
GAP_LETTERS = 5  # between two columns of boxes


def c45_tree(model: C45Classifier, max_depth: int | None = None, *, ax: Axes = None) -> Axes:
    """Draw a C4.5 tree. Each box has the test that leads to it, and its likeliest class.

    The colour is that class's, and is deeper the purer the node. "…" marks where the picture stops
    and the tree goes on.

    Parameters
    ----------
    model : C45Classifier
        A fitted tree.
    max_depth : int, optional
        The number of levels to draw below the root. At most 1,000 leaves are drawn. The default is
        five levels, or fewer if there would be more than 40 leaves.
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
    nodes = list(captions(tree, model._text_labels()))
    depth = _depth_to_draw(tree, nodes, max_depth)
    nodes = [caption for caption in nodes if caption.depth <= depth]
    leaves = [each.node for each in nodes if each.depth == depth or tree.feature[each.node] < 0]
    line = {node: float(place) for place, node in enumerate(leaves)}
    text, widths = {}, np.zeros(1 + max(each.depth for each in nodes))
    for node, level, test, prediction in reversed(nodes):  # children before their parents
        is_truncated = level == depth and tree.feature[node] >= 0
        text[node] = f"{test}\n{prediction}{' …' if is_truncated else ''}"
        widths[level] = max(widths[level], *map(len, text[node].splitlines()))
        if node not in line:
            children = children_of(tree, node)
            line[node] = (line[children.start] + line[children.stop - 1]) / 2
    left = np.r_[0, np.cumsum(widths + GAP_LETTERS)]

    ax = axes(ax, (left[-1] * LETTER_INCHES, len(leaves) * LINE_INCHES + 0.2))
    for node, level, *_ in nodes:
        box = {
            "boxstyle": "round",
            "facecolor": _node_color(tree.class_weights[node]),
            "linewidth": 0.6,
        }
        ax.text(
            left[level],
            line[node],
            escape_mathtext(text[node]),
            va="center",
            size=FONT_POINTS,
            bbox=box,
        )
        if level < depth and tree.feature[node] >= 0:
            children, fork = children_of(tree, node), left[level + 1] - GAP_LETTERS / 2
            for child in range(children.start, children.stop):
                path = [left[level], fork, fork, left[level + 1]]
                ax.plot(path, np.repeat([line[node], line[child]], 2), color="0.4", linewidth=0.8)
    ax.set(xlim=(-1, left[-1] - GAP_LETTERS), ylim=(len(leaves) - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _depth_to_draw(tree: C45Tree, nodes: list[Caption], max_depth: int | None) -> int:
    depths = [caption.depth for caption in nodes]
    branches = tree.n_children[[caption.node for caption in nodes]]
    # The leaves drawn if the plot stops below each depth. A test replaces one leaf by its branches.
    leaves = 1 + np.cumsum(np.bincount(depths, np.maximum(branches - 1, 0), MAX_DEPTH))
    if max_depth is None:
        depth = int(np.clip(np.count_nonzero(leaves <= DEFAULT_LINES), 1, DEFAULT_DEPTH))
    else:
        depth = _checks.integer("max_depth", max_depth, 1, MAX_DEPTH)
    if leaves[depth - 1] > MAX_LINES:
        raise ValueError(
            f"To depth {depth} the tree has {leaves[depth - 1]:,.0f} ends, and at most "
            f"{MAX_LINES:,} are drawn. Lower max_depth, or use export_text."
        )
    return depth


def _node_color(class_weights: Array) -> Array:
    """Return the colour of a node's box. It is opaque, to hide the line that starts behind it."""
    from matplotlib.colors import to_rgb

    purity = class_weights.max() / class_weights.sum()
    return np.asarray(1 - 0.5 * purity**2 * (1 - np.array(to_rgb(f"C{class_weights.argmax()}"))))
