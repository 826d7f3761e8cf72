// The client of client_v1.py, on the official JavaScript SDK: client.js URL KEY BINDING SCENE

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";

import { ListTasksRequest, SendMessageRequest, TaskPushNotificationConfig, TaskState } from "@a2a-js/sdk";
import { ServiceParameters, withA2AExtensions } from "@a2a-js/sdk/client";
import { TaskNotFoundError } from "@a2a-js/sdk/errors";

import { connect } from "./recipes.js";

const EXTENSIONS = ["https://acme.example/extensions/shout", "https://acme.example/extensions/sing"];

const [url, key, binding, scene, argument] = process.argv.slice(2);
const client = await connect(url, key, binding);
assert.equal(client.transport.protocolName, binding);

const textOf = (task) => task.artifacts.flatMap(({ parts }) => parts.map((part) => part.content.value)).join("");

function request(text, { taskId, configuration } = {}) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], taskId };
  return SendMessageRequest.fromJSON({ message, configuration });
}

async function collect(stream) {
  const events = [];
  for await (const event of stream) events.push(event.payload.value);
  return events;
}

const blocking = async (...call) => [await client.sendMessage(...call)];
const streaming = (...call) => collect(client.sendMessageStream(...call));

async function taskFor(send, ...call) {
  const events = await send(...call);
  const task = await client.getTask({ id: events[0].id });
  assert.equal(events.at(-1).status.state, task.status.state);
  return task;
}

async function converse(send) {
  const task = await taskFor(send, request("héllo ✓"));
  assert.deepEqual([task.status.state, textOf(task)], [TaskState.TASK_STATE_COMPLETED, "héllo ✓"]);
  const page = await client.listTasks(ListTasksRequest.fromJSON({ contextId: task.contextId }));
  const listed = page.tasks.map(({ id }) => id);
  assert.deepEqual(listed, [task.id]);
  assert.equal((await send(request("reply")))[0].parts[0].content.value, "a direct reply");

  const asking = await taskFor(send, request("ask"));
  assert.equal(asking.status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
  const answered = await taskFor(send, request("blue", { taskId: asking.id }));
  assert.deepEqual([answered.id, textOf(answered)], [asking.id, "blue"]);

  const serviceParameters = ServiceParameters.create(withA2AExtensions(...EXTENSIONS));
  assert.equal(textOf(await taskFor(send, request("extensions"), { serviceParameters })), EXTENSIONS.join(" "));
}

async function configurePush(taskId, webhook) {
  const create = (url) =>
    client.createTaskPushNotificationConfig(TaskPushNotificationConfig.fromJSON({ taskId, url, token: "a-token" }));
  const list = () => client.listTaskPushNotificationConfig({ taskId, pageSize: 0, pageToken: "" });

  const config = await create(`${webhook}/deleted`);
  assert.deepEqual(await client.getTaskPushNotificationConfig({ taskId, id: config.id }), config);
  assert.deepEqual((await list()).configs, [config]);
  await client.deleteTaskPushNotificationConfig({ taskId, id: config.id });
  const kept = await create(webhook);
  assert.deepEqual((await list()).configs, [kept]);
}

async function cancel(webhook) {
  const { id } = await client.sendMessage(request("hold", { configuration: { returnImmediately: true } }));
  await configurePush(id, webhook);
  const events = client.resubscribeTask({ id });
  assert.equal((await events.next()).value.payload.value.id, id);
  assert.equal((await client.cancelTask({ id })).status.state, TaskState.TASK_STATE_CANCELED);
  assert.equal((await collect(events)).at(-1).status.state, TaskState.TASK_STATE_CANCELED);
}

if (scene === "slow") {
  const tasks = await Promise.all([blocking, streaming].map((send) => taskFor(send, request("slow"))));
  assert.deepEqual(tasks.map(textOf), ["slow", "slow"]);
} else if (scene === "refused") {
  for (const send of [blocking, streaming]) await assert.rejects(send(request("hello")), new RegExp(argument));
} else {
  await converse(blocking);
  await converse(streaming);
  await cancel(argument);
  await assert.rejects(client.getTask({ id: "missing" }), TaskNotFoundError);
  const skills = (await client.getAgentCard()).skills.map(({ id }) => id);
  assert.deepEqual(skills, ["echo", "whisper"]);
}
