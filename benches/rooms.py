"""What rooms cost while their members wait, and what a room's size adds to a post."""

import select
import socket
import sys
import time

import calls
from figures import Report
from gateway import started
from growth import compared
from load import Call, Load, Settings
from processes import new_site

ROOMS, MEMBERS = 1000, 10


def table(room: str, members: list[str]) -> str:
    return f'[rooms."{room}"]\nmembers = {calls.encode(members).decode()}\n'


def idle(settings: Settings) -> Report:
    members = [[f"acme/member-{room}-{seat}" for seat in range(MEMBERS)] for room in range(ROOMS)]
    with new_site(settings.rig) as site:
        tables = "".join(table(f"acme/room-{n}", names) for n, names in enumerate(members))
        gateway, answers = started(site, settings.legate, tables), select.poll()
        keys, body = gateway.create_keys(sum(members, [])), calls.rpc("room_wait", {"timeout": "1h"})
        before = gateway.rss_kib()
        for key in keys:
            waiter = site.stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
            head = f"POST /rpc HTTP/1.1\r\nHost: legate\r\nAuthorization: Bearer {key}\r\n"
            waiter.sendall(
                f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            )
            answers.register(waiter, select.POLLIN)
        time.sleep(5)
        began, seconds = gateway.cpu_seconds(), 4 * settings.seconds
        if answers.poll(seconds * 1000):
            raise SystemExit("rooms: a wait was answered, though nothing was said")
        figures = {
            "cpu_ms_per_s": (gateway.cpu_seconds() - began) * 1000 / seconds,
            "kib_per_waiter": (gateway.rss_kib() - before) / len(keys),
        }
        return {"rooms-idle": {"legate": figures}}


def posting(settings: Settings, messages: int) -> Report:
    print(f"rooms: posting {messages:,} messages", file=sys.stderr)
    body = calls.rpc("room_post", {"room": "acme/dev", "text": calls.letters(100)})
    post, members = Call(["/rpc"], body, [b'"number":'], calls.JSON), [f"acme/member-{n}" for n in range(MEMBERS)]
    with new_site(settings.rig) as site:
        gateways = {row: started(site, settings.legate, table("acme/dev", members)) for row in ("small", "large")}
        loads = {
            row: (gateway, Load(site, gateway.url, gateway.create_keys(members[:1]), post, 1))
            for row, gateway in gateways.items()
        }
        loads["large"][1].for_calls(messages)
        return {"rooms-post": compared(settings, loads)}
