import pytest

import fastml


@pytest.fixture(autouse=True)
def nothing_to_compile():
    """Where the rows live is no concern of the kernels, so one backend will do."""
    with fastml.config_context(backend="cython"):
        yield
