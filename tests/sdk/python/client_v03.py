"""The client of client_v1.py, on the SDK's 0.3 line: client_v03.py URL KEY JSONRPC SCENE"""

import asyncio
import sys
import uuid

from a2a import types
from a2a.client.errors import A2AClientJSONRPCError
from a2a.types import TaskState
from recipes_v03 import connect

EXTENSIONS = ["https://acme.example/extensions/shout", "https://acme.example/extensions/sing"]


def text_of(task):
    return "".join(part.root.text for artifact in task.artifacts for part in artifact.parts)


async def send(client, text, task_id=None, extensions=None):
    parts = [types.Part(root=types.TextPart(text=text))]
    message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.user, parts=parts, task_id=task_id)
    return [event async for event in client.send_message(message, extensions=extensions)]


async def task_for(client, text, task_id=None, extensions=None):
    assembled, _ = (await send(client, text, task_id, extensions))[-1]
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

    assert text_of(await task_for(client, "extensions", extensions=EXTENSIONS)).split() == EXTENSIONS


async def error_of(call):
    try:
        answer = await call
    except A2AClientJSONRPCError as failure:
        return failure.error
    raise AssertionError(f"no error, but {answer}")


async def configure_push(client, task_id, webhook):
    """This line's client cannot list or delete a config."""
    hook = types.PushNotificationConfig(url=webhook, token="a-token")
    config = await client.set_task_callback(
        types.TaskPushNotificationConfig(task_id=task_id, push_notification_config=hook)
    )
    name = types.GetTaskPushNotificationConfigParams(
        id=task_id, push_notification_config_id=config.push_notification_config.id
    )
    assert await client.get_task_callback(name) == config


async def cancel(early, streaming, webhook):
    task, _ = (await send(early, "hold"))[0]
    await configure_push(early, task.id, webhook)
    events = streaming.resubscribe(types.TaskIdParams(id=task.id))
    assert (await anext(events))[0].id == task.id
    assert (await early.cancel_task(types.TaskIdParams(id=task.id))).status.state == TaskState.canceled
    assert [event async for event in events][-1][0].status.state == TaskState.canceled


async def main(url, key, _binding, scene, argument=None):
    # With httpx's own timeout of 5 seconds.
    async with (
        connect(url, key, streaming=False) as blocking,
        connect(url, key, streaming=True) as streaming,
        connect(url, key, streaming=False, polling=True) as early,
    ):
        if scene == "slow":
            tasks = await asyncio.gather(task_for(blocking, "slow"), task_for(streaming, "slow"))
            assert [text_of(task) for task in tasks] == ["slow", "slow"]
        elif scene == "refused":
            for client in blocking, streaming:
                assert (await error_of(send(client, "hello"))).message.startswith(argument)
        else:
            await converse(blocking)
            await converse(streaming)
            await cancel(early, streaming, argument)
            assert (await error_of(blocking.get_task(types.TaskQueryParams(id="missing")))).code == -32001
            assert [skill.id for skill in (await blocking.get_card()).skills] == ["echo", "whisper"]


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
