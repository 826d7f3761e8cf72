#!/usr/bin/env python3
"""Times the gateway on checked calls. benches/README.md describes each workload and figure.

    bench.py PATH/TO/legate                             beside a plain nginx reverse proxy
    bench.py PATH/TO/legate --wide                      every other path, against plain JSON-RPC
    bench.py PATH/TO/legate --million                   a store with a million tasks, against an empty one
    bench.py PATH/TO/legate --only postgres             a node, and its PostgreSQL server
    bench.py PATH/TO/legate --only send-1k,grpc,tls-256k
    bench.py PATH/TO/legate --peer NAME=PID=URL=KEY     also another gateway that is already running

Needs Linux, two cores, cargo, openssl and nginx (Debian: nginx-light). The gateway under test has
core 1; the load and the agents share core 0. Everything stays on loopback. The gateway runs with its
default settings: key check, policy, a price per call, and a durable commit before each answer.

The figure is processor time per call (user and system, all threads), the median over the rounds.
A --peer must forward to an agent on port 9300, where this script then starts its own.
"""

import argparse
import json
import os
import resource
import textwrap
from collections.abc import Iterator
from pathlib import Path

import growth
import rooms
import shared
import wide
from cases import CASES
from figures import Report, tables
from load import Settings
from processes import build_rig
from yardstick import WORKLOADS, Field, Target

BESIDE_NGINX = [*WORKLOADS, "idle", "rest"]
PATHS = [*CASES, wide.FILES]
NAMES = [*BESIDE_NGINX, *PATHS, "scale", "million", "postgres", "rooms"]


def workloads(text: str) -> list[str]:
    """A name without its size stands for both sizes."""
    chosen = []
    for word in text.split(","):
        found = [name for name in NAMES if name in (word, f"{word}-1k", f"{word}-256k")]
        if not found:
            raise argparse.ArgumentTypeError(f"there is no workload {word!r}; --help lists them")
        chosen += found
    return chosen


def peer(text: str) -> Target:
    name, pid, url, key = text.split("=", 3)
    return Target(int(pid), name, url, key)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=textwrap.fill("workloads: " + ", ".join(NAMES), 100, break_on_hyphens=False),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("legate", type=lambda path: Path(path).resolve(), nargs="?")
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--only", type=workloads, help="these workloads and no others, with commas between them")
    parser.add_argument("--seconds", type=float, default=5, help="the length of one timing (default: 5)")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each workload (default: 3)")
    parser.add_argument("--tasks", type=int, default=1_000_000, help="another size for --million and rooms")
    parser.add_argument("--peer", type=peer, action="append", default=[])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    groups = ([*PATHS, "scale", "rest"] if options.wide else []) + (["million"] if options.million else [])
    options.only = list(dict.fromkeys(options.only or groups or [*WORKLOADS, "rest"]))
    if min(options.seconds, options.rounds, options.tasks) <= 0:
        parser.error("--seconds, --rounds and --tasks must be above 0")
    if options.legate and not options.legate.is_file():
        parser.error(f"there is no file {options.legate}")
    if not options.legate and not set(options.only) <= set(BESIDE_NGINX):
        parser.error("these workloads need the path of legate")
    return options


def measure(options: argparse.Namespace) -> Iterator[Report]:
    rig, names = build_rig(), options.only
    field = Field(rig, options.legate, options.peer)
    settings = Settings(rig, options.legate, options.seconds, options.rounds)
    if "rest" in names:
        yield field.rest()
    if chosen := [name for name in names if name in WORKLOADS]:
        yield field.calls(chosen, options.seconds, options.rounds)
    if "idle" in names:
        yield field.idle()
    if chosen := [name for name in names if name in PATHS]:
        yield wide.measure(settings, chosen)
    if "scale" in names:
        yield growth.many_agents(settings)
    if "postgres" in names:
        yield shared.measure(settings)
    if "rooms" in names:
        yield rooms.idle(settings) | rooms.posting(settings, options.tasks)
    if "million" in names:
        yield growth.many_tasks(settings, options.tasks)


def main() -> None:
    options = parse_arguments()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The gateways' logs and key files are read, so they must be as they are by default.
    for name in [name for name in os.environ if name.startswith("LEGATE_")]:
        del os.environ[name]
    if options.json:
        print(json.dumps({name: rows for report in measure(options) for name, rows in report.items()}))
        return
    for report in measure(options):
        print(tables(report), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
