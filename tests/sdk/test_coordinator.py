"""The guide docs/coordinator.md, run as it is written, and the official MCP client on `/mcp`."""

import asyncio
import contextlib
import json
import re
import shlex
import shutil
import sys

import pytest
from harness import LEGATE, Gateway, reserve_port, start, wait_for
from programs import HERE

EXAMPLE = HERE / "coordinator"
PAGE = (HERE.parent.parent / "docs/coordinator.md").read_text()
ID = r"[0-9a-f]{8}-[0-9a-f-]{27}"
# The client's modes, and the version that each must agree on. Only the first has a handshake.
MODES = {"legacy": "2025-11-25", "auto": "2026-07-28"}
ECHO = "acme/python1-jsonrpc"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def transcript(block):
    """Each `legate` command's arguments, with what it prints."""
    commands = re.findall(r"^\$ legate (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE)
    return [(shlex.split(line), output.strip()) for line, output in commands]


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """What the guide starts. Only the ports differ."""
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("guide"), dirs_exist_ok=True)
    with contextlib.ExitStack() as stack:
        ports = {port: reserve_port(stack) for port in ("8080", "8081", "9001", "9002", "9003", "9004")}

        def moved(text):
            return re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)

        (folder / "legate.toml").write_text(moved(blocks("toml")[0]))
        started = []
        for line in blocks("sh")[0].splitlines():
            program, *arguments = shlex.split(moved(line.removesuffix(" &")))
            if program == "python":
                started.append((start(stack, [sys.executable, *arguments], folder), int(arguments[-1])))
            else:
                # The other commands find the gateway through the file.
                with (folder / "legate.toml").open("a") as config:
                    config.write(moved('[server]\nlisten = "127.0.0.1:8080"\nadmin_listen = "127.0.0.1:8081"\n'))
                started.append((start(stack, [LEGATE, *arguments], folder), ports["8081"]))
        for server in started:
            wait_for(*server)
        gateway = Gateway(folder, moved("http://127.0.0.1:8080"))
        gateway.key = gateway.command("key", "create", "acme/coordinator")
        yield gateway


@pytest.fixture(scope="module")
def printed(guide):
    """What the guide's calls print."""
    return [guide.command(*arguments) for arguments, _ in transcript(blocks("console")[0])]


@pytest.fixture(params=MODES)
def with_client(request, monkeypatch):
    """Runs a coroutine function on a client from the guide's `connect`, which gives up after 5 silent seconds."""
    monkeypatch.syspath_prepend(EXAMPLE)
    from coordinator import connect

    async def session(gateway, use):
        async with connect(f"{gateway.origin}/mcp", gateway.key, mode=request.param) as client:
            assert client.protocol_version == MODES[request.param]
            return await use(client)

    return lambda gateway, use: asyncio.run(session(gateway, use))


def last_work(guide, role):
    return json.loads((guide.folder / f"{role}.jsonl").read_text().splitlines()[-1])


def delegate(client, agent, message):
    return client.call_tool("delegate_to_agent", {"agent": agent, "message": message})


def test_the_guide_shows_the_tested_files():
    assert blocks("toml") == [(EXAMPLE / "legate.toml").read_text()]
    assert blocks("python") == [(EXAMPLE / "coordinator.py").read_text()]
    tested = (HERE / "python/requirements-v1.txt").read_text()
    assert re.findall(r"==[\d.]+", PAGE) == re.findall(r"==[\d.]+", tested)


def test_the_calls_print_what_the_guide_shows(printed):
    assert len(printed) == 2
    assert printed == [output for _, output in transcript(blocks("console")[0])]


def test_the_reviews_overlap_and_the_editor_gets_both(guide, printed):
    security, style, editor = (last_work(guide, role) for role in ("security", "style", "editor"))
    assert max(security["began"], style["began"]) < min(security["ended"], style["ended"])
    assert editor["began"] >= max(security["ended"], style["ended"])
    assert security["text"] == style["text"] == "x = eval(input())"
    assert [line for line in editor["text"].splitlines() if line] == [
        "Combine these reviews.",
        "The result of step security:",
        "It runs its input as code.",
        "The result of step style:",
        "It has a name of one letter.",
    ]
    assert (security["tools"], style["tools"]) == ("read_file", None)


def test_the_trace_is_the_one_that_the_guide_shows(guide, printed):
    def rows(trace):
        """Less the ids and times. Either review may start first."""
        steady = re.sub(rf"{ID}|(?<=completed) +\d+", "", trace)
        return sorted(line.split() for line in steady.splitlines())

    [(_, shown)] = transcript(blocks("console")[1])
    newest, _ = re.findall(ID, guide.command("tasks", "--agent", "acme/coordinator"))
    assert rows(guide.command("trace", newest)) == rows(shown)


def test_the_tool_description_names_the_agents(guide, with_client):
    tools = {tool.name: tool for tool in with_client(guide, lambda client: client.list_tools()).tools}
    assert {"list_delegates", "delegate_to_agent", "delegate_plan", "run_info"} <= tools.keys()
    description = tools["delegate_to_agent"].description
    # The edge's description where there is one, and otherwise the card's.
    assert re.search("acme/security.*Finds security flaws in code", description)
    assert re.search("acme/style.*Reviews the style of code", description)
    assert re.search("acme/editor.*Makes one report of several", description)
    assert "acme/coordinator" not in description


def test_a_refusal_is_a_tool_error(guide, with_client):
    result = with_client(guide, lambda client: delegate(client, "acme/coordinator", "hello"))
    assert result.is_error
    assert result.content[0].text.startswith("OUTBOUND_DENIED: ")


def test_a_call_that_takes_7_seconds_is_kept_alive(gateway, with_client):
    outcome = with_client(gateway, lambda client: delegate(client, ECHO, "slow")).structured_content
    assert (outcome["state"], outcome["answer"]) == ("completed", "slow")


@pytest.mark.parametrize("size", [300_000, 3_000_000])
def test_a_large_artifact_is_a_link_that_resolves(gateway, with_client, size):
    """The larger is past the 1 MiB that the client allows one event of a stream."""
    text = "0123456789" * (size // 10)

    async def use(client):
        result = await delegate(client, ECHO, text)
        [link] = [content for content in result.content if content.type == "resource_link"]
        return result.structured_content, link, await client.read_resource(link.uri)

    outcome, link, resource = with_client(gateway, use)
    assert outcome["answerIsCut"] and text.startswith(outcome["answer"])
    assert [artifact["link"] for artifact in outcome["artifacts"]] == [link.uri]
    assert "".join(part["text"] for part in json.loads(resource.contents[0].text)["parts"]) == text
