from tests.support.controllers import world  # noqa: F401
from tests.whatif.conftest import cli  # noqa: F401
