from tests.support.controllers import world  # noqa: F401
