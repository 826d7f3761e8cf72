"""Has the rig make checked calls, and works out what they cost."""

import json
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from figures import Figures
from processes import RIG_CORE, Command, Process, Site, on_core

# The rig puts a new id here in each call.
ID_MARK = "@" * 16


@dataclass(frozen=True)
class Settings:
    rig: Path
    legate: Path
    seconds: float
    rounds: int


@dataclass(frozen=True)
class Call:
    """A request, and the pieces that a right answer holds."""

    paths: Sequence[str]
    body: bytes
    expected: Sequence[bytes]
    headers: Mapping[str, str] = field(default_factory=dict)
    method: str = "POST"
    http2: bool = False


@dataclass(frozen=True)
class Tally:
    calls: int
    seconds: float
    p50_us: int
    p99_us: int


@dataclass(frozen=True)
class Load:
    """Calls take the paths in turn, and so they do the tokens."""

    site: Site
    origin: str
    tokens: Sequence[str]
    call: Call
    connections: int
    certificate: Path | None = None

    def for_seconds(self, seconds: float) -> Tally:
        return self.run({"seconds": seconds})

    def for_calls(self, calls: int) -> Tally:
        return self.run({"calls": calls})

    def run(self, limit: Mapping[str, float]) -> Tally:
        def saved(name: str, content: bytes) -> str:
            (self.site.home / name).write_bytes(content)
            return str(self.site.home / name)

        plan = {
            "origin": self.origin,
            "certificate": self.certificate and str(self.certificate),
            "http2": self.call.http2,
            "method": self.call.method,
            "paths": self.call.paths,
            "tokens": self.tokens,
            "headers": self.call.headers,
            "body": saved("body", self.call.body),
            "expected": [saved(f"expected-{n}", piece) for n, piece in enumerate(self.call.expected)],
            "connections": self.connections,
            "limit": limit,
        }
        return tally(self.origin + self.call.paths[0], [self.site.rig, "plan"], json.dumps(plan))


def tally(subject: str, command: Command, plan: str = "") -> Tally:
    """One wrong answer ends the benchmark."""
    finished = subprocess.run(on_core(RIG_CORE, command), input=plan, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        raise SystemExit(f"{subject}: the rig failed")
    result = json.loads(finished.stdout)
    if result["wrong"] or not result["calls"]:
        raise SystemExit(f"{subject}: {result['calls']} right answers and {result['wrong']} wrong: {result['sample']}")
    return Tally(result["calls"], result["seconds"], result["p50_us"], result["p99_us"])


def timed(processes: Sequence[Process], work: Callable[[], Tally]) -> list[Figures]:
    """What the calls of `work` cost each process."""
    before = [process.cpu_seconds() for process in processes]
    done = work()
    time.sleep(0.5)  # work put off until after the answers still counts
    return [
        {
            "cpu_us": (process.cpu_seconds() - earlier) * 1e6 / done.calls,
            "calls_per_s": done.calls / done.seconds,
            "p50_us": done.p50_us,
            "p99_us": done.p99_us,
            "p99_vs_p50": done.p99_us / done.p50_us,
        }
        for process, earlier in zip(processes, before, strict=True)
    ]


def cost(process: Process, load: Load, seconds: float) -> Figures:
    return timed([process], lambda: load.for_seconds(seconds))[0]
