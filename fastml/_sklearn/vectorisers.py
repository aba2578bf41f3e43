"""The private step in which scikit-learn's vectorisers count terms, which the patch serves."""

from typing import Any

from fastml.exceptions import UnsupportedOptionError

COUNTING = "_count_vocab"


def counting_arguments(arguments: dict[str, Any]) -> tuple[Any, bool]:
    """Return the documents that the step is given, and whether its vocabulary is fixed."""
    if arguments.keys() != {"raw_documents", "fixed_vocab"}:
        raise UnsupportedOptionError("scikit-learn counts another way.")
    return arguments["raw_documents"], arguments["fixed_vocab"]
