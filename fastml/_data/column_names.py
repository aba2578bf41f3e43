"""How a message lists some columns of a table."""

from collections.abc import Iterable, Sequence

MAX_LISTED = 8


def listed(
    columns: Iterable[int], names: Sequence[object] | None = None, noun: str = "column"
) -> str:
    """Return words such as "columns 'age' and 'dose'". A column without a name gets its number."""
    words = [str(j) if names is None or j >= len(names) else repr(str(names[j])) for j in columns]
    if len(words) == 1:
        return f"{noun} {words[0]}"
    if len(words) > MAX_LISTED:
        words[MAX_LISTED - 1 :] = [f"{len(words) - MAX_LISTED + 1:,} more"]
    return f"{noun}s {', '.join(words[:-1])} and {words[-1]}"
