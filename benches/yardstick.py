"""The workloads that are timed beside a plain nginx reverse proxy, which makes runs comparable."""

import contextlib
import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from figures import Figures, Report, medians
from gateway import ECHO_PATH, echo_tables, started
from load import tally, timed
from processes import GATEWAY_CORE, RIG_CORE, Command, Process, free_port, new_site, on_core

# Where a peer, which is configured before the benchmark starts, finds the agent.
PEERS_AGENT_PORT = 9300
IDLE_STREAMS = 4000
# name: (the rig's workload, connections)
WORKLOADS = {
    "send-1k": ("send-1k", 256),
    "send-256k": ("send-256k", 16),
    "stream": ("stream", 256),
    "get": ("get", 256),
    "one-caller": ("send-1k", 1),
}

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit; worker_rlimit_nofile 20000;
events {{ worker_connections 16000; }}
http {{
  access_log off; keepalive_requests 100000000; client_max_body_size 8m; client_body_buffer_size 1m;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream agent {{ server 127.0.0.1:{agent}; keepalive 256; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    location / {{
      proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""


@dataclass
class Target(Process):
    name: str
    url: str
    key: str = "unused"


@dataclass(frozen=True)
class Field:
    """What is compared with nginx."""

    rig: Path
    legate: Path | None
    peers: list[Target]

    @contextlib.contextmanager
    def running(self) -> Iterator[list[Target]]:
        with new_site(self.rig) as site:
            agent_port = PEERS_AGENT_PORT if self.peers else free_port()
            agent, port = site.serve_rig("agent", port=agent_port), free_port()
            (site.home / "nginx.conf").write_text(NGINX_CONFIG.format(agent=agent_port, port=port))
            nginx = site.serve(GATEWAY_CORE, port, ["nginx", "-p", site.home, "-c", "nginx.conf"])
            targets = [Target(nginx.pid, "nginx", f"http://127.0.0.1:{port}/")]
            if self.legate:
                gateway = started(site, self.legate, echo_tables(agent))
                targets.append(Target(gateway.pid, "legate", gateway.url + ECHO_PATH, gateway.create_key()))
            yield targets + self.peers

    def calls(self, names: list[str], seconds: float, rounds: int) -> Report:
        report: Report = {}
        with self.running() as targets:
            for name in names:
                runs = [{t.name: self.cost(t, name, seconds) for t in targets} for _ in range(rounds)]
                for run in runs:
                    for figures in run.values():
                        figures["cpu_vs_nginx"] = figures["cpu_us"] / run["nginx"]["cpu_us"]
                report[name] = {t.name: medians([run[t.name] for run in runs]) for t in targets}
        return report

    def idle(self) -> Report:
        with self.running() as targets:
            return {"idle": {t.name: {"kib_per_stream": self.idle_stream_kib(t)} for t in targets}}

    def rest(self) -> Report:
        with self.running() as targets:
            time.sleep(2)
            return {"rest": {t.name: {"rss_mib": t.rss_kib() / 1024} for t in targets}}

    def load_command(self, target: Target, workload: str, connections: int, seconds: float) -> Command:
        return [self.rig, "load", target.url, target.key, workload, str(connections), str(seconds)]

    def cost(self, target: Target, name: str, seconds: float) -> Figures:
        command = self.load_command(target, *WORKLOADS[name], seconds)
        return timed([target], lambda: tally(f"{target.name} {name}", command))[0]

    def idle_stream_kib(self, target: Target) -> float:
        before = target.rss_kib()
        command = on_core(RIG_CORE, self.load_command(target, "hold", IDLE_STREAMS, 30))
        with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
            assert holder.stdout
            opened: int = json.loads(holder.stdout.readline())["open"]
            growth = target.rss_kib() - before
            holder.kill()
        return growth / opened
