"""The guides docs/federation.md and docs/billing.md, run as they are written. Only the addresses differ."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import queue
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import tomllib
import uuid
from pathlib import Path
from urllib.parse import parse_qsl

import httpx
import jwt
import pytest
from harness import LEGATE, new_key_pair, reserve_port, start, wait_for
from programs import HERE

ENTRY = r"\b\d{16}\b"
UNSTEADY = rf"{ENTRY}|\d{{4}}-\d\d-\d\dT[\d:.]+Z|(?<=completed) +\d+"
SERVER = '[server]\nlisten = "127.0.0.1:8080"\nadmin_listen = "127.0.0.1:8081"\n'
TOKENS = {"STRIPE_KEY": "a token for Stripe", "OPENMETER_KEY": "a token for OpenMeter"}
PRICE = "urn:legate:price:1"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (HERE.parent.parent / page).read_text(), re.DOTALL)


def steady(output):
    """Its words, less the ids and times."""
    return [line.split() for line in re.sub(UNSTEADY, "", output).strip().splitlines()]


class Reader:
    """Follows a guide, in one shell and a copy of the coordinator's example."""

    def __init__(self, stack, folder):
        self.stack, self.entries = stack, {}
        self.folder = shutil.copytree(HERE / "coordinator", folder, dirs_exist_ok=True)
        self.ports = {port: reserve_port(stack) for port in ("8080", "8081", "8090", "8091", "9002")}
        environment = os.environ | TOKENS | {"PATH": f"{Path(LEGATE).parent}:{os.environ['PATH']}"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.shell = stack.enter_context(subprocess.Popen("bash", cwd=folder, env=environment, text=True, **pipes))
        stack.callback(self.shell.kill)

    def moved(self, text):
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: str(self.ports[port[0]]), text)

    def write(self, config):
        """To the file that its first line names."""
        file = self.folder / config.splitlines()[0].removeprefix("# ")
        file.parent.mkdir(exist_ok=True)
        file.write_text(self.moved(config))

    def start(self, block, ports):
        """Returns the last process. `ports` has the one that each listens on."""
        for line, port in zip(block.splitlines(), ports, strict=True):
            program, *arguments = shlex.split(self.moved(line.removesuffix(" &")))
            program = {"python": sys.executable, "legate": LEGATE}[program]
            wait_for(process := start(self.stack, [program, *arguments], self.folder), self.ports[port])
            # A gateway listens a moment before it has started, and answers only after.
            httpx.get(f"http://127.0.0.1:{self.ports[port]}/", timeout=30)
        return process

    def run(self, command):
        print(f"{self.moved(command)}\necho; echo END", file=self.shell.stdin, flush=True)
        return "".join(iter(lambda: self.shell.stdout.readline() or "END\n", "END\n")).strip()

    def follow(self, block):
        """Each command must print what the guide shows. An entry that it has shown stands for the one printed."""
        commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE)
        assert commands
        for command, shown in commands:
            printed = self.run(re.sub(ENTRY, lambda entry: self.entries[entry[0]], command))
            assert steady(printed) == steady(shown), command
            self.entries.update(zip(re.findall(ENTRY, shown), re.findall(ENTRY, printed), strict=True))


@pytest.fixture
def reader(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Reader(stack, tmp_path)


@pytest.fixture
def stand_in():
    """A server's address, a queue of each POST's path, headers and body, and what it answers to a GET of each path."""
    received, pages = queue.Queue(), {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, body):
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            self.answer(pages[self.path])

        def do_POST(self):
            received.put((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.answer("{}")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", received, pages
        server.shutdown()


def test_the_federation_guide(reader):
    page = "docs/federation.md"
    for config in blocks(page, "toml"):
        reader.write(config)
    reader.start(*blocks(page, "sh"), ["9002", "8091", "8081"])
    for block in blocks(page, "console"):
        reader.follow(block)

    # As spec/federation.md says to check it. For this content, sorted and compact JSON is RFC 8785's.
    signed = json.loads((reader.folder / "statement.json").read_text())
    [signature], form = signed["signatures"], json.dumps(signed["statement"], sort_keys=True, separators=(",", ":"))
    [key] = httpx.get(reader.moved("http://127.0.0.1:8090/.well-known/jwks.json")).json()["keys"]
    token = f"{signature['protected']}.{base64url(form.encode())}.{signature['signature']}"
    assert jwt.decode(token, jwt.PyJWK(key), ["ES256"]) == signed["statement"]
    assert jwt.get_unverified_header(token)["typ"] == "legate-statement+json"


def base64url(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


def test_a_token_made_from_the_specification_is_served_once(reader, stand_in):
    (origin, _, pages), page = stand_in, "docs/federation.md"
    private, pages["/.well-known/jwks.json"] = new_key_pair()
    reader.write(blocks(page, "toml")[0].replace("http://127.0.0.1:8080", origin))
    reader.start("\n".join(blocks(page, "sh")[0].splitlines()[:2]), ["9002", "8091"])
    url = reader.moved("http://127.0.0.1:8090/agents/globex/security")

    def headers(request):
        now, digest = time.time(), base64url(hashlib.sha256(request.encode()).digest())
        claims = {"iss": "acme", "sub": "acme/app", "aud": url, "iat": now, "exp": now + 60, "req": digest}
        claims["jti"] = str(uuid.uuid4())
        key = jwt.PyJWK.from_json(private)
        return {"Legate-Chain": jwt.encode(claims, key, "ES256", {"typ": "legate-chain+jwt"})}

    card = httpx.get(f"{url}/.well-known/agent-card.json", headers=headers("GET \n")).raise_for_status().json()
    assert card["capabilities"]["extensions"] == [json.loads(blocks("spec/price.md", "json")[0])]

    body = json.dumps({"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "x = 1"}]}})
    request = {"url": f"{url}/message:send", "content": body, "headers": headers(f"POST message:send\n{body}")}
    task = httpx.post(**request, timeout=30).raise_for_status().json()["task"]
    assert task["metadata"][PRICE] == json.loads(blocks("spec/price.md", "json")[1])[PRICE]
    assert httpx.post(**request).status_code == 401


def test_the_billing_guide(reader, stand_in):
    (origin, received, _), page = stand_in, "docs/billing.md"
    (config, exports), (*selling, exporting) = blocks(page, "toml"), blocks(page, "console")
    reader.write(config + SERVER)
    gateway = reader.start(*blocks(page, "sh"), ["9002", "8081"])
    for block in selling:
        reader.follow(block)

    exports = re.sub(r"https://[^/]+", origin, exports).replace("stripe]\n", f'stripe]\nurl = "{origin}"\n')
    # Without a url of its own, an export would go to the live service.
    assert all(service["url"].startswith(origin) for service in tomllib.loads(exports)["billing"].values())
    # A restart, because nothing says when a reload is done.
    gateway.send_signal(signal.SIGTERM)
    gateway.wait()
    reader.write(config.replace("[orgs.globex]\n", exports) + SERVER)
    reader.start("legate serve", ["8081"])
    reader.follow(exporting)

    posts = {path: request for path, *request in (received.get(timeout=30) for _ in range(2))}
    headers, form = posts["/v1/billing/meter_events"]
    form = dict(parse_qsl(form))
    assert headers["Authorization"] == f"Bearer {TOKENS['STRIPE_KEY']}"
    assert form.pop("identifier") and form.pop("timestamp")
    assert form == {
        "event_name": "agent_calls",
        "payload[stripe_customer_id]": "cus_Globex123",
        "payload[value]": "20000",
    }
    headers, event = posts["/api/v1/events"]
    event = json.loads(event)
    assert headers["Authorization"] == f"Bearer {TOKENS['OPENMETER_KEY']}"
    assert headers["Content-Type"] == "application/cloudevents+json"
    assert (event["type"], event["subject"], event["data"]["amount"]) == ("legate.charge", "globex", "0.02")
    assert event["data"].keys() == {"amount", "entry", "payee", "agent", "caller", "chain", "refunds", "currency"}
