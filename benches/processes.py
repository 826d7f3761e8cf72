"""Starts programs on a given core, and reads their processor time and memory."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

RIG_CORE, GATEWAY_CORE = 0, 1

Command = Sequence[str | Path]


@dataclass
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        """Its own, and that of its children that have ended."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def rss_kib(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024

    def peak_rss_kib(self) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


@dataclass
class Site:
    """A folder, and the programs that last as long as it does."""

    rig: Path
    home: Path
    stack: contextlib.ExitStack

    def spawn(self, core: int, command: Command, log: Path) -> subprocess.Popen[bytes]:
        with log.open("w") as output:
            process = subprocess.Popen(on_core(core, command), cwd=log.parent, stdout=output, stderr=output)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def serve(self, core: int, port: int, command: Command) -> Process:
        log = self.home / f"{port}.log"
        process = self.spawn(core, command, log)
        for _ in range(1000):
            if process.poll() is not None:
                break
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return Process(process.pid)
            time.sleep(0.01)
        raise SystemExit(f"{command[0]} did not open port {port}: {log.read_text()[-500:]}")

    def serve_rig(self, role: str, *arguments: str | Path, port: int | None = None) -> str:
        """Starts one of the rig's servers, and returns its URL."""
        port = port or free_port()
        self.serve(RIG_CORE, port, [self.rig, role, str(port), *arguments])
        return f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def new_site(rig: Path) -> Iterator[Site]:
    # The store needs a disk, and /tmp may be memory.
    with tempfile.TemporaryDirectory(prefix="legate-bench-", dir="/var/tmp") as home, contextlib.ExitStack() as stack:
        yield Site(rig, Path(home), stack)


def on_core(core: int, command: Command) -> Command:
    return ["taskset", "-c", str(core), *command]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def build_rig() -> Path:
    benches = Path(__file__).resolve().parent
    target = benches.parent / "target" / "rig"
    build = ["cargo", "build", "--quiet", "--release", "--locked", "--examples", "--target-dir", str(target)]
    subprocess.run(build, cwd=benches / "rig", check=True)
    return target / "release" / "examples" / "rig"
