import pytest

from tests.support.markers import ApiSchema


@pytest.fixture(scope="session")
def schema(_shared_plane):
    return ApiSchema(_shared_plane.client.request("GET", "/openapi/v2")["definitions"])
