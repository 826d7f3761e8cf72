"""The client of client_v1.py, on the SDK's 0.3 line: client_v03.py URL KEY [--slow]"""

import asyncio
import sys
import uuid

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import TaskState


def text_of(task):
    return "".join(part.root.text for artifact in task.artifacts for part in artifact.parts)


async def send(client, text, task_id=None):
    parts = [types.Part(root=types.TextPart(text=text))]
    message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.user, parts=parts, task_id=task_id)
    return [event async for event in client.send_message(message)]


async def task_for(client, text, task_id=None):
    assembled, _ = (await send(client, text, task_id))[-1]
    task = await client.get_task(types.TaskQueryParams(id=assembled.id))
    assert (assembled.status.state, assembled.artifacts) == (task.status.state, task.artifacts)
    return task


async def converse(client):
    task = await task_for(client, "héllo ✓")
    assert (task.status.state, text_of(task)) == (TaskState.completed, "héllo ✓")
    assert (await send(client, "reply"))[0].parts[0].root.text == "a direct reply"

    asking = await task_for(client, "ask")
    assert asking.status.state == TaskState.input_required
    answered = await task_for(client, "blue", asking.id)
    assert (answered.id, text_of(answered)) == (asking.id, "blue")


async def cancel(early, streaming):
    task, _ = (await send(early, "hold"))[0]
    events = streaming.resubscribe(types.TaskIdParams(id=task.id))
    assert (await anext(events))[0].id == task.id
    assert (await early.cancel_task(types.TaskIdParams(id=task.id))).status.state == TaskState.canceled
    assert [event async for event in events][-1][0].status.state == TaskState.canceled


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
