"""An agent on the official Python SDK 1.x: agent_v1.py PORT GRPC_PORT BINDING streaming|polled

It echoes a message in two chunks. The texts `ask`, `reply`, `slow` and `hold` do what they say, `extensions` names
those that were requested, and `relay URL` answers with what that agent says. It reads card.json and signing.jwk.
"""

import asyncio
import sys
from pathlib import Path

import grpc
import jwt
import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, Role, SendMessageRequest, a2a_pb2_grpc
from a2a.utils.signing import create_agent_card_signer
from google.protobuf import json_format
from recipes_v1 import connect_within_run
from starlette.applications import Starlette

PAUSES = {"slow": 7, "hold": 60}


async def answer(context, text):
    if text == "extensions":
        return " ".join(sorted(context.requested_extensions))
    if text.startswith("relay "):
        async with await connect_within_run(context, text.removeprefix("relay ")) as client:
            request = SendMessageRequest(message=new_text_message("reply", role=Role.ROLE_USER))
            return [event async for event in client.send_message(request)][0].message.parts[0].text
    await asyncio.sleep(PAUSES.get(text, 0))
    return text


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        updater, text = TaskUpdater(event_queue, context.task_id, context.context_id), context.get_user_input()
        if text == "reply":
            await event_queue.enqueue_event(updater.new_agent_message([Part(text="a direct reply")]))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        if text == "ask":
            await updater.requires_input(updater.new_agent_message([Part(text="Which one?")]))
            return
        await updater.start_work()
        text = await answer(context, text)
        await updater.add_artifact([Part(text=text[:1])], artifact_id="echo")
        await updater.add_artifact([Part(text=text[1:])], artifact_id="echo", append=True, last_chunk=True)
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def signed_card(url, binding, streaming, extended):
    card = json_format.Parse(Path("card.json").read_bytes(), AgentCard())
    card.supported_interfaces.add(url=url, protocol_binding=binding, protocol_version="1.0")
    card.capabilities.streaming = streaming
    if extended:
        card.skills.add(id="whisper", name="Whisper", description="For those with a key.", tags=["echo"])
    key = jwt.PyJWK.from_json(Path("signing.jwk").read_text())
    return create_agent_card_signer(key.key, {"alg": "ES256", "typ": "JOSE", "kid": key.key_id})(card)


async def main(port, grpc_port, binding, mode):
    url = f"localhost:{grpc_port}" if binding == "GRPC" else f"http://localhost:{port}/a2a"
    card, extended = (signed_card(url, binding, mode == "streaming", extended) for extended in (False, True))
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card, extended_agent_card=extended)
    routes = create_agent_card_routes(agent_card=card)
    if binding == "JSONRPC":
        routes += create_jsonrpc_routes(handler, rpc_url="/a2a")
    elif binding == "HTTP+JSON":
        routes += create_rest_routes(handler, path_prefix="/a2a")
    else:
        server = grpc.aio.server()
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
        server.add_insecure_port(f"127.0.0.1:{grpc_port}")
        await server.start()
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), port=int(port), log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
