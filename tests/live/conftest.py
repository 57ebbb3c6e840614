import asyncio
from functools import partial

import pytest

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target


@pytest.fixture
def with_client():
    """Runs `await scenario(client)` with a client for a kubeconfig, and returns its result."""

    def run(kubeconfig, scenario, **limits):
        async def main():
            async with Client(Credentials(partial(find_target, kubeconfig)), **limits) as client:
                return await scenario(client)

        return asyncio.run(main())

    return run
