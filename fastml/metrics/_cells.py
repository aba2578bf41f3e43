"""Rendering a table of strings as text or as HTML."""

from html import escape

import numpy as np

from fastml._typing import Array

Cells = list[list[str]]  # the first row and the first column are headings
MIN_P_VALUE = 1e-16


def printable(name: object) -> str:
    """Return a name as text, with line breaks and other control characters escaped."""
    text = str(name)
    return text if text.isprintable() else repr(text)


def format_estimate(value: float, interval: Array, form: str = ".3f") -> str:
    low, high = interval
    return "NaN" if np.isnan(value) else f"{value:{form}} [{low:{form}}, {high:{form}}]"


def format_count(count: float) -> str:
    """Return a number of rows in full, and a sum of weights to a few digits."""
    return f"{count:.0f}" if count % 1 == 0 or count >= 1000 else f"{count:.4g}"


def format_p_value(p_value: float) -> str:
    """Return a p-value to two digits, or as a bound if it is too small to have any meaning."""
    return f"<{MIN_P_VALUE:g}" if p_value < MIN_P_VALUE else f"{p_value:#.2g}"


def as_notebook_html(tables: list[Cells], lines: list[str]) -> str:
    """Return tables, and lines of text below them."""
    content = f"{''.join(map(as_html, tables))}<p>{'<br>'.join(map(escape, lines))}</p>"
    # The classes tell MathJax not to read dollar signs in labels as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def as_text(cells: Cells) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, row, widths)] for name, *row in cells)
    return "\n".join(map("  ".join, lines))


def as_html(cells: Cells) -> str:
    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in cells[1:])
    return f"<table><thead><tr>{tagged('th', cells[0])}</tr></thead><tbody>{body}</tbody></table>"
