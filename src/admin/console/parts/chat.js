// One conversation with one agent, in the Playground.

import { call, stream } from "../api.js";
import { fill, h } from "../dom.js";
import { duration, sentence } from "../format.js";
import { icon } from "../icons.js";
import { link } from "../router.js";
import { attempt, empty } from "../widgets.js";
import { agentInput } from "./agent-input.js";
import { bubble, following } from "./messages.js";
import { hasEnded, stateBadge } from "./runs.js";

const LONGEST_ANSWER = 200_000;

/** @typedef {{between: string, contextId?: string, taskId?: string}} Thread */

/** @param {{agent: string, signal: AbortSignal, close: () => void}} options */
export function chat({ agent, signal, close }) {
  const name = agentInput({ value: agent, "aria-label": "Agent", placeholder: "Agent, as org/name" });
  const advice = empty(
    "playground",
    "Say something",
    "Name an agent above, and write below. It is a real call, checked and charged like any other.",
  );
  const log = h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Conversation" }, advice);
  const element = h(
    "section",
    { class: "card chat" },
    h(
      "header",
      {},
      name,
      h("button", { class: "quiet", "aria-label": "Close this conversation", click: close }, icon("cross")),
    ),
    log,
  );
  /** @type {Thread} */
  let thread = { between: "" };

  /** @type {(caller: string, text: string) => Promise<void>} */
  async function send(caller, text) {
    const agent = name.value.trim();
    if (thread.between !== `${caller} ${agent}`) thread = { between: `${caller} ${agent}` };
    const message = {
      messageId: randomId(),
      role: "ROLE_USER",
      parts: [{ text }],
      contextId: thread.contextId,
      taskId: thread.taskId,
    };
    thread.taskId = undefined;
    const answer = answerView(agent, thread);
    advice.remove();
    log.append(bubble("ours", caller, text), answer.element);
    log.scrollTop = log.scrollHeight;
    try {
      for await (const event of stream({ caller, agent, message, signal })) following(log, () => answer.show(event));
    } catch (error) {
      following(log, () => answer.fail(sentence(error)));
    }
  }
  return {
    element,
    send,
    agent: () => name.value.trim(),
    choose: (/** @type {string} */ agent) => (name.value = agent),
  };
}

/**
 * Shows one answer as it grows, and notes in `thread` what the next message must name.
 * @param {string} agent
 * @param {Thread} thread
 */
function answerView(agent, thread) {
  const [began, body, progress] = [
    performance.now(),
    h("span"),
    h("div", { class: "progress row" }, stateBadge("working")),
  ];
  const element = h("div", { class: "answer" }, bubble("theirs", agent, body), progress);
  /** @type {Map<string, HTMLElement>} */
  const pieces = new Map();
  let [taskId, room] = ["", LONGEST_ANSWER];

  /** @type {(id: string, parts: Part[], append?: boolean) => void} */
  function write(id, parts, append) {
    if (room <= 0) return;
    const piece = pieces.get(id) ?? body.appendChild(h("span", { class: "piece" }));
    pieces.set(id, piece);
    const text = parts.map(describe).join("").slice(0, room);
    room -= text.length - (append ? 0 : piece.textContent.length);
    if (append) piece.append(text);
    else fill(piece, text);
    if (room <= 0) piece.append("… [The rest is not shown.]");
  }

  /** @param {Status} status */
  function report({ state: onWire, message }) {
    const state = onWire.replace("TASK_STATE_", "").toLowerCase().replace("_", "-");
    const asks = state.endsWith("-required");
    const isOver = asks || hasEnded(state);
    thread.taskId = asks ? taskId : undefined;
    if (message && isOver) write("", message.parts);
    fill(
      progress,
      stateBadge(state),
      h(
        "small",
        {},
        isOver ? duration(performance.now() - began) : message?.parts.map(describe).join("").slice(0, 200),
      ),
      taskId && h("a", { href: link(`chains/${taskId}`) }, "Open chain"),
      taskId &&
        !isOver &&
        h(
          "button",
          { class: "quiet", "data-key": "cancel", click: attempt(() => call("task_cancel", { id: taskId })) },
          "Cancel",
        ),
    );
  }

  /** @param {StreamEvent} event */
  function show({ task, message, statusUpdate, artifactUpdate }) {
    taskId = task?.id ?? taskId;
    thread.contextId = (task ?? message)?.contextId ?? thread.contextId;
    for (const { artifactId, parts } of task?.artifacts ?? []) write(artifactId, parts);
    if (artifactUpdate) write(artifactUpdate.artifact.artifactId, artifactUpdate.artifact.parts, artifactUpdate.append);
    const status = message ? { state: "TASK_STATE_COMPLETED", message } : (task ?? statusUpdate)?.status;
    if (status) report(status);
  }
  return { element, show, fail: (/** @type {string} */ why) => fill(progress, h("p", { class: "notice bad" }, why)) };
}

/** @param {Part} part */
function describe({ text, data, url, filename, mediaType }) {
  if (text !== undefined) return String(text);
  return data === undefined
    ? `[file ${url ?? filename ?? mediaType ?? "with no name"}]\n`
    : `${JSON.stringify(data, null, 2)}\n`;
}

/** `randomUUID` is missing on plain HTTP. */
const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
