from tests.whatif.conftest import cli  # noqa: F401
