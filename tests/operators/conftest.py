from tests.whatif.conftest import cli

__all__ = ["cli"]
