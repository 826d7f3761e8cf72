"""The extensions that an agent activates are named in the answer. The pairings check the other direction."""

import asyncio

import grpc
import httpx
import pytest
from a2a.client import ClientCallContext
from a2a.helpers.proto_helpers import new_text_message
from a2a.types import Role, SendMessageRequest, a2a_pb2_grpc
from programs import BINDINGS
from python.recipes_v1 import connect

SHOUT = "https://acme.example/extensions/shout"
# The other SDKs cannot activate one, and these begin their other streams before the agent has run.
ACTIVATING = ["python03-jsonrpc-polled", "js-jsonrpc-polled", "js-http-polled", "js-grpc-polled", "js-http"]


async def activated_over_http(gateway, agent, binding, request, streaming):
    headers = []

    async def record(response):
        headers.append(response.headers)

    async with httpx.AsyncClient(event_hooks={"response": [record]}) as http:
        client = await connect(gateway.url(agent), gateway.key, binding, httpx_client=http, streaming=streaming)
        context = ClientCallContext(service_parameters={"A2A-Extensions": SHOUT})
        assert [event async for event in client.send_message(request, context=context)]
    return headers[-1].get("A2A-Extensions")


def activated_over_grpc(gateway, agent, request, streaming):
    # The SDK's client hides an answer's metadata, and its generated stub does not.
    request.tenant = f"acme/{agent}"
    metadata = [("authorization", f"Bearer {gateway.key}"), ("a2a-extensions", SHOUT)]
    with grpc.insecure_channel(gateway.origin.removeprefix("http://")) as channel:
        stub = a2a_pb2_grpc.A2AServiceStub(channel)
        call = (stub.SendStreamingMessage if streaming else stub.SendMessage.future)(request, metadata=metadata)
        return dict(call.initial_metadata()).get("a2a-extensions")


@pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])
@pytest.mark.parametrize("binding", BINDINGS.values())
@pytest.mark.parametrize("agent", ACTIVATING)
def test_the_caller_learns_which_extensions_are_active(gateway, agent, binding, streaming):
    request = SendMessageRequest(message=new_text_message("hello", role=Role.ROLE_USER))
    if binding == "GRPC":
        assert activated_over_grpc(gateway, agent, request, streaming) == SHOUT
    else:
        assert asyncio.run(activated_over_http(gateway, agent, binding, request, streaming)) == SHOUT
