"""`pytest.raises` and `pytest.warns` that note a message in other words, and let the test go on.

The type must still be right, and raised in the same block. So a test that reaches its end with
such a note has failed on wording and on nothing else.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest


@contextmanager
def noting_other_words(notes: list[str]) -> Iterator[None]:
    raises, warns = pytest.raises, pytest.warns

    def compare(pattern: Any, messages: list[str]) -> None:
        if not any(re.search(pattern, message) for message in messages):
            notes.append(f"expected {pattern!r}, got {messages}")

    @contextmanager
    def raising(kind: Any, pattern: Any) -> Iterator[Any]:
        with raises(kind) as caught:
            yield caught
        compare(pattern, [str(caught.value)])

    @contextmanager
    def warning(kind: Any, pattern: Any) -> Iterator[Any]:
        with warns(kind) as caught:
            yield caught
        compare(pattern, [str(each.message) for each in caught if issubclass(each.category, kind)])

    def lenient(strict: Any, noting: Any) -> Any:
        def check(*arguments: Any, match: Any = None, **options: Any) -> Any:
            return strict(*arguments, **options) if match is None else noting(*arguments, match)

        return check

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pytest, "raises", lenient(raises, raising))
        patch.setattr(pytest, "warns", lenient(warns, warning))
        yield
