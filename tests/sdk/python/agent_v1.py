"""An agent on the official Python SDK 1.x: agent_v1.py PORT [--no-streaming]

It echoes a message in two chunks. The texts `ask`, `reply`, `slow` and `hold` do what they say.
"""

import asyncio
import sys

import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

PAUSES = {"slow": 7, "hold": 60}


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
        await asyncio.sleep(PAUSES.get(text, 0))
        await updater.add_artifact([Part(text=text[:1])], artifact_id="echo")
        await updater.add_artifact([Part(text=text[1:])], artifact_id="echo", append=True, last_chunk=True)
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main(port):
    card = AgentCard(
        name="Echo",
        description="Repeats what it is told.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=f"http://localhost:{port}/", protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming="--no-streaming" not in sys.argv),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description="Repeats the text.", tags=["echo"])],
    )
    handler = DefaultRequestHandler(agent_card=card, agent_executor=Echo(), task_store=InMemoryTaskStore())
    routes = [*create_agent_card_routes(agent_card=card), *create_jsonrpc_routes(request_handler=handler, rpc_url="/")]
    uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    main(int(sys.argv[1]))
