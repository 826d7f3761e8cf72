"""A person at the command line, agents on the official A2A SDK and the official MCP client, in one room."""

import asyncio
import contextlib
import json
import sys
import time

from harness import LEGATE, Gateway, reserve_port, start, wait_for
from programs import HERE

ROOM = "acme/dev"
CONFIG = """
[server]
listen = "127.0.0.1:{port}"
admin_listen = "127.0.0.1:{admin}"
[agents."acme/atlas"]
url = "http://127.0.0.1:{atlas}"
inbound = ["acme/*"]
[agents."acme/scout"]
url = "http://127.0.0.1:{scout}"
inbound = ["acme/*"]
[agents."acme/pilot"]
url = "inbox"
inbound = ["acme/maya"]
[rooms."acme/dev"]
members = ["acme/maya", "acme/atlas", "acme/scout", "acme/pilot"]
pause = "100ms"
"""


def until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def test_ordered_work_outlives_a_crash_and_the_mcp_client_misses_nothing(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE / "coordinator")
    monkeypatch.setenv("PYTHONPATH", str(HERE / "coordinator"))
    from coordinator import connect

    with contextlib.ExitStack() as stack:
        ports = {name: reserve_port(stack) for name in ("port", "admin", "atlas", "scout")}
        (tmp_path / "legate.toml").write_text(CONFIG.format(**ports))
        for name in ("atlas", "scout"):
            agent = start(stack, [sys.executable, HERE / "python/room_agent.py", name, ports[name]], tmp_path)
            wait_for(agent, ports[name])
        first = start(stack, [LEGATE, "serve"], tmp_path)
        wait_for(first, ports["admin"])
        gateway = Gateway(tmp_path, f"http://127.0.0.1:{ports['port']}")
        maya, pilot = (gateway.command("key", "create", f"acme/{name}") for name in ("maya", "pilot"))

        def as_maya(*arguments):
            return json.loads(gateway.command("room", *arguments, "--key", maya, "--json"))

        def states():
            return [work["state"] for work in as_maya("message", ROOM, "1")["message"]["assignments"]]

        async def as_pilot(tool, **arguments):
            async with connect(f"{gateway.origin}/mcp", pilot) as client:
                result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.structured_content

        (tmp_path / "atlas.go").touch()
        as_maya("post", ROOM, "@atlas draft it; then @scout check it")
        until(lambda: states() == ["done", "working"] and (tmp_path / "scout.jsonl").exists())
        as_maya("post", ROOM, "@pilot ship it when they are done")
        [before] = asyncio.run(as_pilot("room_wait"))["rooms"]

        first.kill()
        first.wait()
        wait_for(start(stack, [LEGATE, "serve"], tmp_path), ports["admin"])
        (tmp_path / "scout.go").touch()
        until(lambda: states() == ["done", "done"])

        [after] = asyncio.run(as_pilot("room_wait"))["rooms"]
        assert (after["asked"], after["through"]) == (before["asked"], before["through"]) == ([3], 3)
        asyncio.run(as_pilot("room_post", room=ROOM, text="Shipped."))
        asyncio.run(as_pilot("room_ack", room=ROOM, through=after["through"]))
        assert asyncio.run(as_pilot("room_wait", timeout="100ms"))["rooms"] == []

        said = [(message["thread"], message["text"]) for message in as_maya("read", ROOM)["messages"]]
        assert [said[1], *said[3:]] == [(1, "atlas is done"), (1, "scout is done"), (3, "Shipped.")]
        [_], [checked] = ((tmp_path / f"{name}.jsonl").read_text().splitlines() for name in ("atlas", "scout"))
        assert "atlas is done" in checked
