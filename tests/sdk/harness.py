"""The processes and servers that the tests start."""

import contextlib
import http.server
import json
import os
import queue
import socket
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from programs import CLIENTS, command

LEGATE = os.environ["LEGATE"]


def reserve_port(stack):
    """A port that the kernel gives to nobody else while `stack` is open, and on which a server can still listen."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def start(stack, arguments, folder):
    process = stack.enter_context(subprocess.Popen(map(str, arguments), cwd=folder))
    stack.callback(process.kill)
    return process


def wait_for(process, port):
    for _ in range(1200):
        assert process.poll() is None, "it stopped"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def new_key_pair():
    """A private JWK and its public JWKS. All have one id, so that only the signature can tell them apart."""
    key = ec.generate_private_key(ec.SECP256R1())
    private, public = (ECAlgorithm.to_jwk(half, as_dict=True) | {"kid": "agent"} for half in (key, key.public_key()))
    return json.dumps(private), json.dumps({"keys": [public]})


@contextlib.contextmanager
def receiving():
    """A webhook's address, and a queue of each notification's path, token and body."""
    received = queue.Queue()

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()
            received.put((self.path, self.headers["X-A2A-Notification-Token"], body))

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook", received
        finally:
            server.shutdown()


@dataclass
class Gateway:
    folder: Path
    origin: str
    key: str = ""

    def url(self, agent):
        return f"{self.origin}/agents/acme/{agent}/"

    def command(self, *arguments):
        return subprocess.check_output([LEGATE, *arguments], cwd=self.folder, text=True).strip()

    def get(self, url):
        return httpx.get(url, headers={"Authorization": f"Bearer {self.key}"})

    def send(self, agent, text):
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
        headers = {"Authorization": f"Bearer {self.key}"}
        return httpx.post(f"{self.url(agent)}message:send", json={"message": message}, headers=headers, timeout=30)

    def client(self, name, agent, *scene):
        """The command with which one of CLIENTS plays a scene."""
        sdk, binding, _ = CLIENTS[name]
        return [*command(sdk, "client"), self.url(agent), self.key, binding, *scene]
