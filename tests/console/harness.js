// The real binary, an agent behind it, and Chromium in front of it.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { chromium } from "playwright-core";

const LEGATE = process.env.LEGATE ?? "legate";
const QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"].map((part) => `--disable-${part}`);

/** @typedef {import("node:test").TestContext} Test */

/** Starts `legate` in a folder of its own, and returns once its output matches `ready`. */
export async function launch(
  /** @type {Test} */ test,
  /** @type {string[]} */ words,
  /** @type {RegExp} */ ready,
  config = "",
) {
  const cwd = mkdtempSync(join(tmpdir(), "legate-console-"));
  writeFileSync(join(cwd, "legate.toml"), `${config}\n[server]\nlisten = "127.0.0.1:0"\nadmin_listen = "127.0.0.1:0"`);
  const env = { PATH: process.env.PATH, TMPDIR: cwd };
  const child = spawn(LEGATE, words, { cwd, env });
  const exited = once(child, "exit");
  test.after(async () => {
    child.kill("SIGKILL");
    await exited;
    rmSync(cwd, { recursive: true });
  });
  let output = "";
  /** @type {string} */
  const found = await new Promise((resolve, reject) => {
    exited.then(() => reject(new Error(output)));
    for (const pipe of [child.stdout, child.stderr]) {
      pipe.on("data", (chunk) =>
        ready
          .exec((output += chunk))
          ?.slice(1)
          .forEach(resolve),
      );
    }
  });
  const run = (/** @type {string[]} */ ...words) => execFileSync(LEGATE, words, { cwd, env, encoding: "utf8" }).trim();
  return { found, run };
}

/** @type {(test: Test, config: string) => Promise<{run: (...words: string[]) => string, caller: (name: string, agent: string) => (text: string) => Promise<any>, member: (name: string, room: string) => (method: string, params: object) => Promise<any>}>} */
export async function serve(test, config) {
  const { found: url, run } = await launch(test, ["serve"], /listening on (\S+),/, config);
  /** Sends blocking messages in one conversation, and gives each one's task. @type {(name: string, agent: string) => (text: string) => Promise<any>} */
  function caller(name, agent) {
    const headers = { authorization: `Bearer ${run("key", "create", name)}`, "content-type": "application/json" };
    return async (text) => {
      const message = { messageId: randomUUID(), contextId: "talk", role: "ROLE_USER", parts: [{ text }] };
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } });
      const response = await (await fetch(`${url}/agents/${agent}/`, { method: "POST", headers, body })).json();
      return response.result?.task ?? assert.fail(JSON.stringify(response));
    };
  }
  /** Calls a room's operations as one of its members. @type {(name: string, room: string) => (method: string, params: object) => Promise<any>} */
  function member(name, room) {
    const headers = { authorization: `Bearer ${run("key", "create", name)}`, "content-type": "application/json" };
    return async (method, params) => {
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { room, ...params } });
      const response = await (await fetch(`${url}/rpc`, { method: "POST", headers, body })).json();
      return response.result ?? assert.fail(JSON.stringify(response));
    };
  }
  return { run, caller, member };
}

/** An agent that repeats each message, and calls itself and all it makes `label`. "hold" keeps a task working. */
export async function echoAgent(/** @type {Test} */ test, /** @type {string} */ label) {
  const card = {
    name: label,
    description: label,
    version: label,
    capabilities: { streaming: true },
    supportedInterfaces: [{ url: "/", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    skills: [{ id: "echo", name: label, description: label, tags: [] }],
  };
  const server = createServer(async (request, response) => {
    if (request.method === "GET")
      return response.setHeader("content-type", "application/json").end(JSON.stringify(card));
    const { id, method, params } = /** @type {any} */ (await json(request));
    const answer = (/** @type {object} */ result) => JSON.stringify({ jsonrpc: "2.0", id, result });
    if (method === "CancelTask") {
      const task = { id: params.id, contextId: "talk", status: { state: "TASK_STATE_CANCELED" } };
      return response.setHeader("content-type", "application/json").end(answer(task));
    }
    const [parts, holds] = [params.message.parts, params.message.parts[0].text === "hold"];
    const status = { state: holds ? "TASK_STATE_WORKING" : "TASK_STATE_COMPLETED" };
    const task = {
      id: randomUUID(),
      contextId: "talk",
      status,
      artifacts: [{ artifactId: "echo", name: label, parts }],
    };
    response.setHeader("content-type", "text/event-stream").write(`data: ${answer({ task })}\n\n`);
    if (!holds) response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

/** Opens a sign-in link. `problems` gathers the page's errors, CSP violations among them, and its requests to elsewhere. */
export async function browse(/** @type {Test} */ test, /** @type {string} */ link) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: [...QUIET, "--no-first-run"] });
  test.after(() => browser.close());
  const page = await (await browser.newContext({ viewport: { width: 1280, height: 800 } })).newPage();
  /** @type {string[]} */
  const problems = [];
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(String(error)));
  page.on("request", (request) => request.url().startsWith(`${new URL(link).origin}/`) || problems.push(request.url()));
  await page.goto(link);
  return {
    page,
    problems,
    open: (/** @type {string} */ title) => page.getByRole("navigation").getByRole("link", { name: title }).click(),
    press: (/** @type {string} */ name) => page.getByRole("button", { name, exact: true }).last().click(),
    /** Waits until the text is visible. */
    see: (/** @type {string | RegExp} */ text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
  };
}
