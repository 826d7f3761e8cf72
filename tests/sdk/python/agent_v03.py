"""The agent of agent_v1.py, on the SDK's 0.3 line: agent_v03.py PORT [--no-streaming]"""

import asyncio
import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, Part, TextPart
from a2a.utils import new_agent_text_message, new_task

PAUSES = {"slow": 7, "hold": 60}


def parts(text):
    return [Part(root=TextPart(text=text))]


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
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
        await asyncio.sleep(PAUSES.get(text, 0))
        await updater.add_artifact(parts(text[:1]), artifact_id="echo")
        await updater.add_artifact(parts(text[1:]), artifact_id="echo", append=True, last_chunk=True)
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main(port):
    card = AgentCard(
        name="Echo 0.3",
        description="Repeats what it is told.",
        version="1.0.0",
        url=f"http://localhost:{port}/",
        capabilities=AgentCapabilities(streaming="--no-streaming" not in sys.argv),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description="Repeats the text.", tags=["echo"])],
    )
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=InMemoryTaskStore())
    app = A2AStarletteApplication(agent_card=card, http_handler=handler).build()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    main(int(sys.argv[1]))
