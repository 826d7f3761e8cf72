"""The recipes of docs/sdks.md for the Python SDK 0.3."""

import contextlib

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory


@contextlib.asynccontextmanager
async def connect(url, key, **options):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        yield ClientFactory(ClientConfig(httpx_client=http, **options)).create(card)


def connect_within_run(context, url):
    return connect(url, context.call_context.state["headers"]["legate-run"])
