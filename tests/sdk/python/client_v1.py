"""Puts an echo agent through its paces with the official Python SDK 1.x:

    client_v1.py URL KEY BINDING SCENE

A scene is `tour WEBHOOK`, `slow`, or `refused REASON`. The other clients have the same.
"""

import asyncio
import sys
import uuid

import pytest
from a2a import types
from a2a.client import ClientCallContext
from a2a.types import TaskState
from a2a.utils.errors import A2AError
from recipes_v1 import connect

EXTENSIONS = ["https://acme.example/extensions/shout", "https://acme.example/extensions/sing"]


def text_of(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


async def send(client, text, task_id=None, context=None):
    message = types.Message(
        message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=[types.Part(text=text)], task_id=task_id
    )
    return [event async for event in client.send_message(types.SendMessageRequest(message=message), context=context)]


async def task_for(client, text, task_id=None, context=None):
    events = await send(client, text, task_id, context)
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

    context = ClientCallContext(service_parameters={"A2A-Extensions": ",".join(EXTENSIONS)})
    assert text_of(await task_for(client, "extensions", context=context)).split() == EXTENSIONS


async def configure_push(client, task_id, webhook):
    async def create(url):
        config = types.TaskPushNotificationConfig(task_id=task_id, url=url, token="a-token")
        return await client.create_task_push_notification_config(config)

    async def urls():
        request = types.ListTaskPushNotificationConfigsRequest(task_id=task_id)
        return sorted(config.url for config in (await client.list_task_push_notification_configs(request)).configs)

    config = await create(f"{webhook}/deleted")
    name = {"task_id": task_id, "id": config.id}
    assert await client.get_task_push_notification_config(types.GetTaskPushNotificationConfigRequest(**name)) == config
    assert await urls() == [f"{webhook}/deleted"]
    await client.delete_task_push_notification_config(types.DeleteTaskPushNotificationConfigRequest(**name))
    await create(webhook)
    assert await urls() == [webhook]


async def cancel(early, streaming, webhook):
    task = (await send(early, "hold"))[0].task
    await configure_push(early, task.id, webhook)
    events = streaming.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(events)).task.id == task.id
    assert (await early.cancel_task(types.CancelTaskRequest(id=task.id))).status.state == TaskState.TASK_STATE_CANCELED
    assert [event async for event in events][-1].status_update.status.state == TaskState.TASK_STATE_CANCELED


async def main(url, key, binding, scene, argument=None):
    # With httpx's own timeout of 5 seconds.
    async with (
        await connect(url, key, binding, streaming=False) as blocking,
        await connect(url, key, binding, streaming=True) as streaming,
        await connect(url, key, binding, streaming=False, polling=True) as early,
    ):
        if scene == "slow":
            # Only a blocking HTTP+JSON call is not kept alive.
            context = ClientCallContext(timeout=30) if binding == "HTTP+JSON" else None
            tasks = await asyncio.gather(task_for(blocking, "slow", context=context), task_for(streaming, "slow"))
            assert [text_of(task) for task in tasks] == ["slow", "slow"]
        elif scene == "refused":
            for client in blocking, streaming:
                with pytest.raises(A2AError) as refusal:
                    await send(client, "hello")
                # On HTTP+JSON the SDK's message has only the status.
                assert argument in (
                    refusal.value.__cause__.response.text if binding == "HTTP+JSON" else str(refusal.value)
                )
        else:
            await converse(blocking)
            await converse(streaming)
            await cancel(early, streaming, argument)
            with pytest.raises(types.TaskNotFoundError):
                await blocking.get_task(types.GetTaskRequest(id="missing"))
            card = await blocking.get_extended_agent_card(types.GetExtendedAgentCardRequest())
            assert [skill.id for skill in card.skills] == ["echo", "whisper"]


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
