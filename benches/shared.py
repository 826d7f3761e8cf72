"""What a call costs a node and its PostgreSQL server."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import calls
from cases import Stage, chain
from figures import Figures, Report, medians
from load import Load, Settings, Tally, timed
from processes import RIG_CORE, Process, Site, free_port, new_site, on_core

SERVER = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "''",
    "shared_buffers": "1GB",
    "max_wal_size": "4GB",
    "shared_preload_libraries": "pg_stat_statements",
}
TOTALS = """SELECT (SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE toplevel),
    (SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE NOT toplevel),
    pg_current_wal_lsn() - '0/0', pg_database_size('postgres')"""


class Postgres(Process):
    """It shares a core with the load, and flushes as it does by default."""

    def __init__(self, site: Site) -> None:
        self.folder, port = site.home / "postgres", free_port()
        self.url = f"postgres://legate@127.0.0.1:{port}/postgres"
        self.folder.mkdir()
        # The server refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            site.home.chmod(0o755)
            shutil.chown(self.folder, self.user)
        self.run("initdb", "-D", "data", "--no-sync", "--auth=trust", "--username=legate")
        options = " ".join(f"-c {name}={value}" for name, value in (SERVER | {"port": str(port)}).items())
        self.run("pg_ctl", "-D", "data", "start", "--wait", "--log=log", "-o", options)
        site.stack.callback(self.run, "pg_ctl", "-D", "data", "stop", "--mode=immediate")
        self.pid = int((self.folder / "data/postmaster.pid").read_text().split()[0])
        self.sql("CREATE EXTENSION pg_stat_statements")

    def run(self, name: str, *arguments: str) -> str:
        # Debian keeps the server's programs off the path.
        program = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=Path(name))
        command = on_core(RIG_CORE, [program, *arguments])
        return subprocess.check_output(command, cwd=self.folder, user=self.user, text=True)

    def sql(self, statement: str) -> str:
        return self.run("psql", "-XAtq", "-d", self.url, "-c", statement)

    def totals(self) -> list[float]:
        return [float(number) for number in self.sql(TOTALS).split("|")]

    def cpu_seconds(self) -> float:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        try:
            return super().cpu_seconds() + sum(Process(int(child)).cpu_seconds() for child in children)
        except (FileNotFoundError, ProcessLookupError):
            # A backend has just ended, and its time is now the server's.
            return self.cpu_seconds()


def measure(settings: Settings) -> Report:
    names = ["send-1k", "one-caller", "send-256k", "chain-1k"]
    return {
        f"postgres {name}": {"legate": medians([one(settings, name) for _ in range(settings.rounds)])} for name in names
    }


def one(settings: Settings, name: str) -> Figures:
    with new_site(settings.rig) as site:
        database = Postgres(site)
        size = calls.LARGE if name == "send-256k" else calls.SMALL
        stage = Stage(site, settings.legate, size, f'database_url = "{database.url}"\n')
        trial = chain(stage) if name == "chain-1k" else stage.trial(calls.send(stage.text()))
        load, gateway = (
            replace(trial.load, connections=1) if name == "one-caller" else trial.load,
            trial.gateways["legate"],
        )
        load.for_seconds(1)
        before, tallies = database.totals(), list[Tally]()

        def work() -> Tally:
            tallies.append(load.for_seconds(settings.seconds))
            return tallies[0]

        node, server = timed([gateway, database], work)
        runs = tallies[0].calls * trial.passes
        sent, _, log, stored = ((now - then) / runs for now, then in zip(database.totals(), before, strict=True))
        return node | {
            "cpu_us": node["cpu_us"] / trial.passes,
            "database_us": server["cpu_us"] / trial.passes,
            "statements": sent,
            "inner_statements": inner_statements(database, load, trial.passes),
            "wal_kib": log / 1024,
            "stored_kib": stored / 1024,
        }


def inner_statements(database: Postgres, load: Load, passes: int) -> float:
    """Those that a batch's function runs. To count them costs time, so it is done apart."""
    database.sql("ALTER SYSTEM SET pg_stat_statements.track = 'all'")
    database.sql("SELECT pg_reload_conf()")
    runs = load.for_calls(4 * load.connections + 100).calls * passes
    return database.totals()[1] / runs
