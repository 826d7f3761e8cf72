"""Official clients against official agents, through the real binary."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import receiving
from programs import AGENTS, CLIENTS


def status_of(command):
    return subprocess.run(command, timeout=60, check=False).returncode


def pairings():
    """Every agent meets the 0.3 client and one of the others, in turn. The Rust client is quick, so it meets all."""
    others = [name for name, client in CLIENTS.items() if client.sdk in ("python1", "js")]
    always = [name for name in CLIENTS if name not in others]
    return [(client, agent) for turn, agent in enumerate(AGENTS) for client in [*always, others[turn % len(others)]]]


@pytest.mark.parametrize(("client", "agent"), pairings())
def test_a_client_reaches_an_agent(gateway, client, agent):
    with receiving() as (webhook, received):
        assert status_of(gateway.client(client, agent, "tour", webhook)) == 0
        while True:
            path, token, body = received.get(timeout=10)
            state = body.get("statusUpdate", body).get("status", {}).get("state")
            if state in ("TASK_STATE_CANCELED", "canceled"):
                break
        assert (path, token) == ("/hook", "a-token")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_sees_why_it_is_refused(gateway, client):
    assert status_of(gateway.client(client, "js-jsonrpc-closed", "refused", "INBOUND_DENIED")) == 0


@pytest.fixture(scope="module")
def slow_statuses(gateway):
    """All clients wait at the same time."""
    commands = [gateway.client(client, f"{client}-polled", "slow") for client in CLIENTS]
    with ThreadPoolExecutor(len(commands)) as pool:
        return dict(zip(CLIENTS, pool.map(status_of, commands), strict=True))


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_outlasts_a_slow_task(slow_statuses, client):
    assert slow_statuses[client] == 0
