"""A gateway under test: its configuration, its life, and its commands."""

import hmac
import http.client
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from processes import GATEWAY_CORE, Process, Site, free_port

CALLER = "globex/buyer"
PRICE = "0.001"
ECHO_PATH = "/agents/acme/echo"
ACME = '[orgs.acme]\nfederates_with = ["globex"]\n'
PATIENCE_SECONDS = 600


def agent_table(name: str, url: str, inbound: str = "globex/*") -> str:
    return f'[agents."{name}"]\nurl = "{url}"\ninbound = ["{inbound}"]\nprice = "{PRICE}"\n'


def echo_tables(agent_url: str) -> str:
    return ACME + agent_table("acme/echo", agent_url)


class Gateway(Process):
    child: subprocess.Popen[bytes]

    def __init__(self, site: Site, binary: Path) -> None:
        self.site, self.binary = site, binary
        self.port, self.admin_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home = site.home / f"gateway-{self.port}"
        self.home.mkdir()
        self.log = self.home / "log"

    def configure(self, tables: str) -> None:
        """What comes before the first header in `tables` belongs to [server]."""
        server = f'[server]\nlisten = "127.0.0.1:{self.port}"\nadmin_listen = "127.0.0.1:{self.admin_port}"\n'
        draft = self.home / "draft.toml"
        draft.write_text(server + tables)
        draft.replace(self.home / "legate.toml")

    def start(self) -> float:
        """Returns the seconds until it serves. Its port opens earlier than that."""
        began = time.perf_counter()
        self.child = self.site.spawn(GATEWAY_CORE, [self.binary, "serve"], self.log)
        self.pid = self.child.pid
        self.wait_for_log("listening on", 1)
        return time.perf_counter() - began

    def restart(self) -> float:
        self.child.terminate()
        self.child.wait(PATIENCE_SECONDS)
        return self.start()

    def reload(self, tables: str) -> float:
        """Returns the seconds until the new configuration is in force."""
        earlier = self.log.read_text().count("reloaded")
        self.configure(tables)
        began = time.perf_counter()
        self.child.send_signal(signal.SIGHUP)
        self.wait_for_log("reloaded", earlier + 1)
        return time.perf_counter() - began

    def wait_for_log(self, words: str, times: int) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (log := self.log.read_text()).count(words) < times:
            if self.child.poll() is not None or "ERROR" in log or time.monotonic() > deadline:
                raise SystemExit(f"the gateway did not log {words!r}: {log[-1000:]}")
            time.sleep(0.002)

    def command(self, *arguments: str) -> str:
        return subprocess.check_output([self.binary, *arguments], cwd=self.home, text=True).strip()

    def create_key(self) -> str:
        return self.command("key", "create", CALLER)

    def create_keys(self, principals: list[str]) -> list[str]:
        """Uses the admin API, from many threads so that the keys share flushes."""
        master = bytes.fromhex((self.home / "legate.key").read_text())
        token = "lga_" + hmac.digest(master, b"legate admin", "sha256").hex()
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}

        def create(batch: list[str]) -> list[str]:
            calls = [
                {"jsonrpc": "2.0", "id": n, "method": "key_create", "params": {"principal": name, "terms": {}}}
                for n, name in enumerate(batch)
            ]
            with closing(http.client.HTTPConnection("127.0.0.1", self.admin_port)) as connection:
                connection.request("POST", "/rpc", json.dumps(calls), headers)
                return [answer["result"]["key"] for answer in json.load(connection.getresponse())]

        with ThreadPoolExecutor(64) as pool:
            batches = [principals[at : at + 100] for at in range(0, len(principals), 100)]
            return [key for keys in pool.map(create, batches) for key in keys]

    def store_mib(self) -> float:
        return sum(file.stat().st_size for file in (self.home / "data").rglob("*")) / 2**20


def started(site: Site, binary: Path, tables: str) -> Gateway:
    gateway = Gateway(site, binary)
    gateway.configure(tables)
    gateway.start()
    return gateway
