"""Puts an echo agent through its paces with the official Python SDK 1.x: client_v1.py URL KEY [--slow]"""

import asyncio
import sys
import uuid

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import TaskState


def text_of(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


async def send(client, text, task_id=None):
    message = types.Message(
        message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=[types.Part(text=text)], task_id=task_id
    )
    return [event async for event in client.send_message(types.SendMessageRequest(message=message))]


async def task_for(client, text, task_id=None):
    events = await send(client, text, task_id)
    last = events[-1].task if events[-1].HasField("task") else events[-1].status_update
    task = await client.get_task(types.GetTaskRequest(id=events[0].task.id))
    assert last.status.state == task.status.state
    return task


async def converse(client):
    task = await task_for(client, "héllo ✓")
    assert (task.status.state, text_of(task)) == (TaskState.TASK_STATE_COMPLETED, "héllo ✓")
    page = await client.list_tasks(types.ListTasksRequest(context_id=task.context_id))
    assert [listed.id for listed in page.tasks] == [task.id]
    assert (await send(client, "reply"))[0].message.parts[0].text == "a direct reply"

    asking = await task_for(client, "ask")
    assert asking.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    answered = await task_for(client, "blue", asking.id)
    assert (answered.id, text_of(answered)) == (asking.id, "blue")


async def cancel(early, streaming):
    task = (await send(early, "hold"))[0].task
    events = streaming.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(events)).task.id == task.id
    assert (await early.cancel_task(types.CancelTaskRequest(id=task.id))).status.state == TaskState.TASK_STATE_CANCELED
    assert [event async for event in events][-1].status_update.status.state == TaskState.TASK_STATE_CANCELED


async def main(url, key):
    # With httpx's own timeout of 5 seconds.
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}) as http:
        card = await A2ACardResolver(http, url).get_agent_card()

        def client(**options):
            return ClientFactory(ClientConfig(httpx_client=http, **options)).create(card)

        blocking, streaming = client(streaming=False), client(streaming=True)
        if "--slow" in sys.argv:
            tasks = await asyncio.gather(task_for(blocking, "slow"), task_for(streaming, "slow"))
            assert [text_of(task) for task in tasks] == ["slow", "slow"]
            return
        await converse(blocking)
        await converse(streaming)
        await cancel(client(streaming=False, polling=True), streaming)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:3]))
