"""The progress bar behind `verbose`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, steps: int = 1, **figures: float) -> None:
        """Count finished steps, and show the figures beside the bar."""


def no_progress(steps: int = 1, **figures: float) -> None:
    """Take the place of a bar that is not shown."""


@contextmanager
def progress(title: str, total: int | None, verbose: int) -> Iterator[Advance]:
    """Show a bar of `total` steps (None if unknown) on standard error, if `verbose`."""
    if not verbose:
        yield no_progress
        return

    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total) as bar:

        def advance(steps: int = 1, **figures: float) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(steps)

        yield advance
