"""One gateway, with every agent behind it. `tests/sdk/run` starts these tests."""

import contextlib
import json
import shutil

import pytest
from harness import LEGATE, Gateway, new_key_pair, reserve_port, start, wait_for
from programs import AGENTS, HERE, command

SERVER = """
[server]
listen = "127.0.0.1:{port}"
admin_listen = "127.0.0.1:{admin_port}"
advertise_grpc = true

[egress]
allow = ["127.0.0.1/32"]
"""
# Each agent is also served under these further names.
VARIANTS = {
    "": {},
    "-closed": {"inbound": [], "public": True},
    "-worker": {"requesters": ["acme/app"]},
    "-strict": {"card": "strict"},
    "-pinned": {"signing_keys": "right.jwks"},
    "-mispinned": {"signing_keys": "wrong.jwks"},
}


def entries(name, url):
    for suffix, settings in VARIANTS.items():
        yield f'[agents."acme/{name}{suffix}"]'
        for setting, value in ({"url": url, "inbound": ["acme/*"], "outbound": ["acme/*"]} | settings).items():
            yield f"{setting} = {json.dumps(value)}"


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    shutil.copy(HERE / "card.json", folder)
    (private, right), (_, wrong) = new_key_pair(), new_key_pair()
    for name, content in {"signing.jwk": private, "right.jwks": right, "wrong.jwks": wrong}.items():
        (folder / name).write_text(content)

    with contextlib.ExitStack() as stack:
        port, admin_port = reserve_port(stack), reserve_port(stack)
        config, started = [SERVER.format(port=port, admin_port=admin_port)], []
        for name, (sdk, binding, mode) in AGENTS.items():
            http_port, grpc_port = reserve_port(stack), reserve_port(stack)
            process = start(stack, [*command(sdk, "agent"), http_port, grpc_port, binding, mode], folder)
            started.append((process, http_port))
            config += entries(name, f"http://127.0.0.1:{http_port}")
        for agent in started:
            wait_for(*agent)
        (folder / "legate.toml").write_text("\n".join(config))
        wait_for(start(stack, [LEGATE, "serve"], folder), admin_port)
        gateway = Gateway(folder, f"http://127.0.0.1:{port}")
        gateway.key = gateway.command("key", "create", "acme/app")
        yield gateway
