"""The plot of a C4.5 tree, with the root at the left and one line of the figure for each leaf."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.metrics._counts import event_index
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
    nodes = list(captions(tree, wording))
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

    height = len(leaves) * LINE_INCHES + 0.2 + SCALE_INCHES * (shaded is not None)
    ax = axes(ax, (left[-1] * LETTER_INCHES, height))
    drawn = [caption.node for caption in nodes]
    if shaded is None:
        colors = list(map(_class_color, tree.class_weights[drawn]))
    else:
        cases = (tree.class_weights if wording.cases is None else wording.cases)[drawn]
        colors = _shade_by_risk(ax, cases[:, shaded] / cases.sum(axis=1), classes[shaded])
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
