"""Serves a function as an agent on the official Python SDK 1.x. Nothing here knows of the gateway."""

import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from starlette.applications import Starlette


class Executor(AgentExecutor):
    def __init__(self, answer):
        self.answer = answer

    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        try:
            text = await self.answer(context)
        except RuntimeError as error:
            await updater.failed(updater.new_agent_message([Part(text=str(error))]))
        else:
            await updater.add_artifact([Part(text=text)])
            await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def serve(name, description, answer, port):
    """`answer` takes a request's context and returns text. A RuntimeError fails the task with its message."""
    card = AgentCard(
        name=name,
        description=description,
        version="1.0.0",
        supported_interfaces=[
            {"url": f"http://127.0.0.1:{port}/", "protocol_binding": "JSONRPC", "protocol_version": "1.0"}
        ],
        capabilities={"streaming": True},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": name, "name": name, "description": description, "tags": ["review"]}],
    )
    handler = DefaultRequestHandler(Executor(answer), InMemoryTaskStore(), card)
    routes = create_agent_card_routes(agent_card=card) + create_jsonrpc_routes(handler, rpc_url="/")
    uvicorn.run(Starlette(routes=routes), port=port, log_level="warning")
