import logging

import pytest

from kubesched.framework import log
from tests.support.controllers import world  # noqa: F401
from tests.support.whatif import Commands


@pytest.fixture
def cli(tmp_path):
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield Commands(tmp_path)
    root.handlers = handlers
    root.setLevel(level)
    logging.captureWarnings(False)
    log.set_verbosity(0)
