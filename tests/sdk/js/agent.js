// The agent of agent_v1.py, on the official JavaScript SDK: agent.js PORT GRPC_PORT BINDING streaming|polled

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

import * as a2a from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import express from "express";

import { connectWithinRun } from "./recipes.js";

const PAUSES = { slow: 7000, hold: 60000 };
const [port, grpcPort, binding, mode] = process.argv.slice(2);

const message = (role, text) => ({ messageId: randomUUID(), role, parts: [{ text }] });
const status = (ids, state, message) =>
  AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON({ ...ids, status: { state, message } }));

function chunk(ids, text, isLast) {
  const artifact = { artifactId: "echo", parts: [{ text }] };
  const event = a2a.TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact, append: isLast, lastChunk: isLast });
  return AgentEvent.artifactUpdate(event);
}

async function answer(request, text) {
  if (text === "extensions") return request.context.requestedExtensions.toSorted().join(" ");
  if (text.startsWith("relay ")) {
    const client = await connectWithinRun(request, text.slice("relay ".length));
    const reply = await client.sendMessage(a2a.SendMessageRequest.fromJSON({ message: message("ROLE_USER", "reply") }));
    return reply.parts[0].content.value;
  }
  return setTimeout(PAUSES[text] ?? 0, text);
}

const working = new Map();
const echo = {
  async execute(request, bus) {
    for (const uri of request.context.requestedExtensions ?? []) request.context.addActivatedExtension(uri);
    const { taskId, contextId } = request;
    const ids = { taskId, contextId };
    const text = request.userMessage.parts[0].content.value;
    if (text === "reply") {
      const reply = a2a.Message.fromJSON({ ...message("ROLE_AGENT", "a direct reply"), contextId });
      return bus.publish(AgentEvent.message(reply));
    }
    const submitted = a2a.Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
    bus.publish(AgentEvent.task(request.task ?? submitted));
    if (text === "ask") {
      return bus.publish(status(ids, "TASK_STATE_INPUT_REQUIRED", message("ROLE_AGENT", "Which one?")));
    }
    working.set(taskId, ids);
    bus.publish(status(ids, "TASK_STATE_WORKING"));
    const output = await answer(request, text);
    if (!working.delete(taskId)) return;
    bus.publish(chunk(ids, output.slice(0, 1), false));
    bus.publish(chunk(ids, output.slice(1), true));
    bus.publish(status(ids, "TASK_STATE_COMPLETED"));
  },

  async cancelTask(taskId, bus) {
    bus.publish(status(working.get(taskId), "TASK_STATE_CANCELED"));
    working.delete(taskId);
  },
};

function card(...moreSkills) {
  const fields = JSON.parse(readFileSync("card.json"));
  const url = binding === "GRPC" ? `localhost:${grpcPort}` : `http://localhost:${port}/a2a`;
  fields.supportedInterfaces = [{ url, protocolBinding: binding, protocolVersion: "1.0" }];
  fields.capabilities.streaming = mode === "streaming";
  fields.skills.push(...moreSkills);
  return a2a.AgentCard.fromJSON(fields);
}

const key = JSON.parse(readFileSync("signing.jwk"));
const sign = a2a.generateAgentCardSignature(key, { alg: "ES256", typ: "JOSE", kid: key.kid });
const extended = async () =>
  card({ id: "whisper", name: "Whisper", description: "For those with a key.", tags: ["echo"] });
const noPush = [undefined, undefined];
const requestHandler = new DefaultRequestHandler(
  card(),
  new InMemoryTaskStore(),
  echo,
  undefined,
  ...noPush,
  extended,
  sign,
);

const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
const app = express().use(`/${a2a.AGENT_CARD_PATH}`, agentCardHandler({ agentCardProvider: requestHandler }));
if (binding === "GRPC") {
  const server = new Server();
  server.addService(A2AService, grpcService(options));
  await promisify(server.bindAsync.bind(server))(`127.0.0.1:${grpcPort}`, ServerCredentials.createInsecure());
} else {
  app.use("/a2a", binding === "JSONRPC" ? jsonRpcHandler(options) : restHandler(options));
}
app.listen(Number(port), "127.0.0.1");
