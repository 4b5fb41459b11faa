"""The fixture by which a test overrides sizes. tests/conftest.py imports it."""

from contextlib import ExitStack

import pytest

from unsupervised_core.sizes import SIZES


@pytest.fixture
def set_sizes():
    """Call `set_sizes(segment_rows=30)` to override sizes in this process until the test ends."""
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(SIZES.override(**values))
