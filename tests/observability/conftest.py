import logging

import pytest


@pytest.fixture(autouse=True)
def _logging_restored():
    root, ours = logging.getLogger(), logging.getLogger("kubesched")
    handlers, levels = root.handlers[:], (root.level, ours.level)
    yield
    root.handlers = handlers
    root.setLevel(levels[0])
    ours.setLevel(levels[1])
    logging.captureWarnings(False)
