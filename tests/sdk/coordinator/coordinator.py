import contextlib
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from serving import serve


@contextlib.asynccontextmanager
async def connect(url, token, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
        Client(streamable_http_client(url, http_client=http), **options) as legate,
    ):
        yield legate


async def call(context, tool, **arguments):
    token = context.call_context.state["headers"]["legate-run"]
    async with connect(sys.argv[1], token) as legate:
        result = await legate.call_tool(tool, arguments)
    if result.is_error or result.structured_content["state"] != "completed":
        raise RuntimeError(result.content[0].text)
    return result.structured_content


async def review(context):
    code = context.get_user_input()
    if code.startswith("quick: "):
        outcome = await call(context, "delegate_to_agent", agent="acme/security", message=code.removeprefix("quick: "))
        return outcome["answer"]
    steps = [
        {"id": "security", "agent": "acme/security", "message": code},
        {"id": "style", "agent": "acme/style", "message": code},
        {"id": "report", "agent": "acme/editor", "message": "Combine these reviews.", "after": ["security", "style"]},
    ]
    plan = await call(context, "delegate_plan", steps=steps)
    return next(step["answer"] for step in plan["steps"] if step["id"] == "report")


if __name__ == "__main__":
    serve("coordinator", "Has code reviewed.", review, port=int(sys.argv[2]))
