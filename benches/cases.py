"""The paths through the gateway that `--wide` times: how each is set up, and what is sent along it."""

import http.client
import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import calls
import credentials
from gateway import ACME, ECHO_PATH, Gateway, agent_table, echo_tables, started
from load import Call, Load
from processes import Site

HOPS = 5
PUSH_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Trial:
    load: Load
    gateways: dict[str, Gateway]
    # How many times one call passes through a gateway. Processor time is given for each.
    passes: int = 1
    # Waits for what follows from this many calls in all, and checks it.
    settle: Callable[[int], None] = lambda _: None


@dataclass(frozen=True)
class Stage:
    site: Site
    legate: Path
    size: int
    # More lines for [server].
    server: str = ""

    def text(self) -> str:
        return calls.letters(self.size)

    def load(self, gateway: Gateway, call: Call, token: str | None = None) -> Load:
        connections = 256 if self.size <= calls.SMALL else 16
        return Load(self.site, gateway.url, [token or gateway.create_key()], call, connections)

    def echo_gateway(self, settings: str = "", agent: str = "agent") -> Gateway:
        return started(self.site, self.legate, self.server + settings + echo_tables(self.site.serve_rig(agent)))

    def trial(self, call: Call, settings: str = "", agent: str = "agent", token: str | None = None) -> Trial:
        gateway = self.echo_gateway(settings, agent)
        return Trial(self.load(gateway, call, token), {"legate": gateway})


def tls(stage: Stage) -> Trial:
    cert, key = credentials.certificate(stage.site.home)
    trial = stage.trial(calls.send(stage.text()), f'tls = {{ cert = "{cert}", key = "{key}" }}\n')
    origin = trial.load.origin.replace("http:", "https:")
    return replace(trial, load=replace(trial.load, origin=origin, certificate=cert))


def jwt(stage: Stage) -> Trial:
    issuer, token = credentials.issuer(stage.site, "buyer")
    settings = f'[orgs.globex]\noidc = {{ issuer = "{issuer}", audience = "{credentials.AUDIENCE}" }}\n'
    return stage.trial(calls.send(stage.text()), settings, token=token)


def federated(stage: Stage) -> Trial:
    signer = Gateway(stage.site, stage.legate)
    verifier = stage.echo_gateway(f'[orgs.globex]\njwks_url = "{signer.url}/.well-known/jwks.json"\n')
    peer = agent_table("acme/echo", f"{verifier.url}{ECHO_PATH}/").replace("[agents.", "[peers.")
    signer.configure(f'[orgs.globex]\nfederates_with = ["acme"]\n{peer}auth = "signed"\n')
    signer.start()
    return Trial(stage.load(signer, calls.send(stage.text())), {"signer": signer, "verifier": verifier})


def chain(stage: Stage) -> Trial:
    gateway, tables, inbound = Gateway(stage.site, stage.legate), stage.server + ACME, "globex/*"
    names = [*(f"acme/relay-{n}" for n in range(HOPS)), "acme/echo"]
    for name, following in zip(names, names[1:], strict=False):
        relay = stage.site.serve_rig("relay", f"{gateway.url}/agents/{following}")
        tables += agent_table(name, relay, inbound) + f'outbound = ["{following}"]\nrequire_link = true\n'
        inbound = name
    gateway.configure(tables + agent_table("acme/echo", stage.site.serve_rig("agent"), inbound))
    gateway.start()
    return Trial(stage.load(gateway, calls.send(stage.text(), f"/agents/{names[0]}")), {"legate": gateway}, len(names))


def push(stage: Stage) -> Trial:
    text, expected = stage.text(), stage.site.home / "notification"
    expected.write_bytes(calls.echo_of({"text": text}))
    webhook = stage.site.serve_rig("webhook", expected)

    def settle(sent: int) -> None:
        deadline = time.monotonic() + PUSH_PATIENCE_SECONDS
        while True:
            with closing(http.client.HTTPConnection(webhook.removeprefix("http://"))) as connection:
                connection.request("GET", "/")
                counts = json.load(connection.getresponse())
            if min(counts["echoes"], counts["completions"]) >= sent:
                return
            if time.monotonic() > deadline:
                raise SystemExit(f"push: after {sent} calls the webhook has only {counts}")
            time.sleep(0.05)

    call = calls.send(text, configuration={"taskPushNotificationConfig": {"url": webhook, "token": "bench"}})
    return replace(stage.trial(call, '[egress]\nallow = ["127.0.0.1"]\n'), settle=settle)


SetUp = Callable[[Stage], Trial]
BOTH = {"-1k": calls.SMALL, "-256k": calls.LARGE}
KINDS: list[tuple[str, SetUp, dict[str, int]]] = [
    ("jsonrpc", lambda stage: stage.trial(calls.send(stage.text())), BOTH),
    ("old-caller", lambda stage: stage.trial(calls.send_in_0_3(stage.text())), BOTH),
    ("old-agent", lambda stage: stage.trial(calls.send(stage.text()), agent="old-agent"), BOTH),
    ("http-json", lambda stage: stage.trial(calls.send_by_http_json(stage.text())), BOTH),
    ("grpc", lambda stage: stage.trial(calls.send_by_grpc(stage.text())), BOTH),
    ("tls", tls, BOTH),
    ("jwt", jwt, {"-1k": calls.SMALL}),
    ("federated", federated, BOTH),
    ("chain", chain, BOTH),
    ("rpc", lambda stage: stage.trial(calls.delegate_by_rpc(stage.text())), BOTH),
    ("mcp", lambda stage: stage.trial(calls.delegate_by_mcp(stage.text())), BOTH),
    ("card", lambda stage: stage.trial(calls.card()), {"": 0}),
    ("push", push, BOTH),
    ("escapes", lambda stage: stage.trial(calls.send(calls.awkward_text(stage.size))), BOTH),
]
CASES = {kind + suffix: (set_up, size) for kind, set_up, sizes in KINDS for suffix, size in sizes.items()}
