"""The gateway and the official SDKs accept each other's signatures on cards."""

import copy
import json
import subprocess

import jwt
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from programs import AGENTS, command

SIGNERS = [name for name, agent in AGENTS.items() if agent.sdk in ("python1", "js") and agent.mode == "streaming"]
LOSES_SCHEMES = pytest.mark.xfail(strict=True, reason="the JavaScript SDK's signatures skip a parsed card's schemes")


def python_accepts(card, keys):
    def key_for(kid, _jku):
        for key in keys:
            if key["kid"] == kid:
                return jwt.PyJWK(key)
        raise jwt.InvalidKeyError(kid)

    try:
        create_signature_verifier(key_for, ["ES256"])(parse_agent_card(copy.deepcopy(card)))
    except InvalidSignaturesError:
        return False
    return True


def js_accepts(card, keys, resolved=False):
    question = json.dumps({"card": card, "keys": keys, "resolved": resolved})
    return json.loads(subprocess.check_output(command("js", "verify"), input=question, text=True))


def published_keys(gateway):
    return gateway.get(f"{gateway.origin}/.well-known/jwks.json").raise_for_status().json()["keys"]


def card_of(gateway, agent):
    return gateway.get(f"{gateway.url(agent)}.well-known/agent-card.json").raise_for_status().json()


each_verifier = pytest.mark.parametrize("accepts", [python_accepts, js_accepts])
each_style = pytest.mark.parametrize("style", ["", "-strict"], ids=["compatible", "strict"])


@each_verifier
@each_style
@pytest.mark.parametrize("agent", ["python1-jsonrpc", "python03-jsonrpc", "js-http", "rust-grpc"])
def test_a_served_card_verifies_until_it_is_altered(gateway, accepts, style, agent):
    card, keys = card_of(gateway, agent + style), published_keys(gateway)
    assert accepts(card, keys)
    card["supportedInterfaces"][0]["url"] = "https://elsewhere.example/"
    assert not accepts(card, keys)


@pytest.mark.parametrize("style", ["", pytest.param("-strict", marks=LOSES_SCHEMES)], ids=["compatible", "strict"])
def test_a_card_verifies_as_the_javascript_resolver_returns_it(gateway, style):
    assert js_accepts(card_of(gateway, "js-http" + style), published_keys(gateway), resolved=True)


@each_verifier
@each_style
@pytest.mark.parametrize("agent", ["python03-jsonrpc", "js-grpc"])
def test_an_extended_card_verifies(gateway, accepts, style, agent):
    card = gateway.get(f"{gateway.url(agent + style)}extendedAgentCard").raise_for_status().json()
    assert card["skills"][-1]["id"] == "whisper"
    assert accepts(card, published_keys(gateway))


@each_verifier
@each_style
def test_an_old_key_verifies_from_rotation_until_it_is_retired(gateway, accepts, style):
    agent, old = "python1-jsonrpc" + style, published_keys(gateway)
    gateway.command("signing-key", "rotate")
    new = [key for key in published_keys(gateway) if key not in old]
    card = card_of(gateway, agent)
    assert (accepts(card, old), accepts(card, new)) == (True, True)

    gateway.command("signing-key", "retire")
    assert published_keys(gateway) == new
    card = card_of(gateway, agent)
    assert (accepts(card, old), accepts(card, new)) == (False, True)


@pytest.mark.parametrize("agent", SIGNERS)
def test_a_card_that_an_sdk_signed_is_accepted_with_its_key(gateway, agent):
    assert gateway.send(f"{agent}-pinned", "reply").json()["message"]["parts"][0]["text"] == "a direct reply"


@pytest.mark.parametrize(
    "agent", ["python1-jsonrpc", "python1-http", "python1-grpc", pytest.param("js-http", marks=LOSES_SCHEMES)]
)
def test_an_extended_card_that_an_sdk_signed_is_accepted_with_its_key(gateway, agent):
    card = gateway.get(gateway.url(f"{agent}-pinned") + "extendedAgentCard").raise_for_status().json()
    assert card["skills"][-1]["id"] == "whisper"


@pytest.mark.parametrize("agent", [*(f"{name}-mispinned" for name in SIGNERS), "rust-jsonrpc-pinned"])
def test_a_card_is_refused_with_another_key_or_no_signature(gateway, agent):
    for answer in gateway.get(gateway.url(agent)), gateway.send(agent, "hello"):
        assert (answer.status_code, "AGENT_UNAVAILABLE" in answer.text) == (502, True)
