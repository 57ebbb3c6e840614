import pytest

from tests.support.explain import Command


@pytest.fixture
def explain(tmp_path, logging_restored):
    return Command(tmp_path)
