import pytest


@pytest.fixture(autouse=True)
def _always(logging_restored):
    """Most of these tests set the log up."""
