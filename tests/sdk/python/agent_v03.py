"""The agent of agent_v1.py, on the SDK's 0.3 line: agent_v03.py PORT GRPC_PORT JSONRPC streaming|polled"""

import asyncio
import json
import sys
from pathlib import Path

import uvicorn
from a2a.client import create_text_message_object
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentSkill, Part, TextPart
from a2a.utils import new_agent_text_message, new_task
from recipes_v03 import connect_within_run

PAUSES = {"slow": 7, "hold": 60}


def parts(text):
    return [Part(root=TextPart(text=text))]


async def answer(context, text):
    if text == "extensions":
        return " ".join(sorted(context.requested_extensions))
    if text.startswith("relay "):
        async with connect_within_run(context, text.removeprefix("relay ")) as client:
            events = [event async for event in client.send_message(create_text_message_object(content="reply"))]
            return events[0].parts[0].root.text
    await asyncio.sleep(PAUSES.get(text, 0))
    return text


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        for uri in context.requested_extensions:
            context.add_activated_extension(uri)
        text = context.get_user_input()
        if text == "reply":
            await event_queue.enqueue_event(new_agent_text_message("a direct reply"))
            return
        task = context.current_task or new_task(context.message)
        if context.current_task is None:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        if text == "ask":
            await updater.requires_input(updater.new_agent_message(parts("Which one?")), final=True)
            return
        await updater.start_work()
        text = await answer(context, text)
        await updater.add_artifact(parts(text[:1]), artifact_id="echo")
        await updater.add_artifact(parts(text[1:]), artifact_id="echo", append=True, last_chunk=True)
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main(port, _grpc_port, _binding, mode):
    fields = json.loads(Path("card.json").read_bytes())
    fields["securitySchemes"] = {"token": {"type": "http", "scheme": "Bearer"}}
    card = AgentCard(**fields, url=f"http://localhost:{port}/", supports_authenticated_extended_card=True)
    card.capabilities.streaming = mode == "streaming"
    extended = card.model_copy(deep=True)
    extended.skills.append(AgentSkill(id="whisper", name="Whisper", description="For those with a key.", tags=["echo"]))
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=InMemoryTaskStore())
    app = A2AStarletteApplication(agent_card=card, http_handler=handler, extended_agent_card=extended).build()
    uvicorn.run(app, port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
