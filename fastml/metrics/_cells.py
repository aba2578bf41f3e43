"""Rendering a table of strings as text or as HTML."""

from html import escape

Cells = list[list[str]]  # the first row and the first column are headings


def printable(name: object) -> str:
    """Return a name as text, with line breaks and other control characters escaped."""
    text = str(name)
    return text if text.isprintable() else repr(text)


def as_text(cells: Cells) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, row, widths)] for name, *row in cells)
    return "\n".join(map("  ".join, lines))


def as_html(cells: Cells) -> str:
    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in cells[1:])
    return f"<table><thead><tr>{tagged('th', cells[0])}</tr></thead><tbody>{body}</tbody></table>"
