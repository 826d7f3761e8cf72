"""The clients and agents that are built on the official SDKs."""

import os
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
TOOLS = Path(os.environ["LEGATE_SDK_TOOLS"])
BINDINGS = {"jsonrpc": "JSONRPC", "http": "HTTP+JSON", "grpc": "GRPC"}


def command(sdk, program):
    return {
        "python1": [TOOLS / "python-v1/bin/python", HERE / f"python/{program}_v1.py"],
        "python03": [TOOLS / "python-v03/bin/python", HERE / f"python/{program}_v03.py"],
        "js": ["node", TOOLS / f"js/{program}.js"],
        "rust": [TOOLS / f"rust/debug/examples/{program}"],
    }[sdk]


class Program(NamedTuple):
    sdk: str
    binding: str
    mode: str = "streaming"


CLIENTS = {
    f"{sdk}-{short}": Program(sdk, binding)
    for sdk in ("python1", "python03", "js", "rust")
    for short, binding in BINDINGS.items()
    if sdk != "python03" or binding == "JSONRPC"
}
# Each agent serves one binding, so that a call that works has used it.
AGENTS = CLIENTS | {f"{name}-polled": program._replace(mode="polled") for name, program in CLIENTS.items()}
