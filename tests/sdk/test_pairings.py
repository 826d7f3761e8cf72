"""Every official client against every official agent, through the real binary. `tests/sdk/run` starts this."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TOOLS = Path(os.environ["LEGATE_SDK_TOOLS"])
LEGATE = os.environ["LEGATE"]


def python(line, script):
    return [TOOLS / f"python-{line}/bin/python", HERE / f"python/{script}_{line}.py"]


CLIENTS = {"python-1": python("v1", "client"), "python-0.3": python("v03", "client")}
# Each is a command, and the arguments that follow its port.
AGENTS = {
    "python-1": (python("v1", "agent"), []),
    "python-1-polled": (python("v1", "agent"), ["--no-streaming"]),
    "python-0.3": (python("v03", "agent"), []),
    "python-0.3-polled": (python("v03", "agent"), ["--no-streaming"]),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def listening(command, port, folder):
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            for _ in range(600):
                assert process.poll() is None, f"{command} stopped"
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """The address below which the agents are, and a key for them."""
    folder, port = tmp_path_factory.mktemp("gateway"), free_port()
    config = f'[server]\nlisten = "127.0.0.1:{port}"\nadmin_listen = "127.0.0.1:{(admin_port := free_port())}"\n'
    with contextlib.ExitStack() as stack:
        for name, (command, arguments) in AGENTS.items():
            agent_port = free_port()
            stack.enter_context(listening([*command, str(agent_port), *arguments], agent_port, folder))
            config += f'[agents."acme/{name}"]\nurl = "http://127.0.0.1:{agent_port}"\ninbound = ["acme/*"]\n'
        (folder / "legate.toml").write_text(config)
        stack.enter_context(listening([LEGATE, "serve"], admin_port, folder))
        key = subprocess.check_output([LEGATE, "key", "create", "acme/app"], cwd=folder, text=True).strip()
        yield f"http://127.0.0.1:{port}/agents/acme", key


def run_client(gateway, client, agent, *arguments):
    base, key = gateway
    result = subprocess.run([*CLIENTS[client], f"{base}/{agent}/", key, *arguments], timeout=60, check=False)
    assert result.returncode == 0


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_an_agent(gateway, client, agent):
    run_client(gateway, client, agent)


@pytest.mark.parametrize("client", ["python-1", "python-0.3"])
def test_a_stock_python_client_outlasts_a_slow_task(gateway, client):
    run_client(gateway, client, "python-1-polled", "--slow")
