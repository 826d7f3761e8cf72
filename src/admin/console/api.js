// All that the console says to the gateway.

/** The other half of the session's credential is an HttpOnly cookie. */
const PROOF = "legate-proof";

/** Fires `end` when the gateway no longer knows the session. */
export const session = new EventTarget();

export const hasSession = () => localStorage.getItem(PROOF) !== null;

/** @param {string} secret */
export async function signIn(secret) {
  const response = await post("/sign-in", { headers: { authorization: `Bearer ${secret}` } });
  localStorage.setItem(PROOF, await response.text());
}

export async function signOut() {
  await postInSession("/sign-out", {});
  endSession();
}

/**
 * @template {keyof AdminMethods} Method
 * @param {Method} method
 * @param {AdminMethods[Method][0]} params
 * @returns {Promise<AdminMethods[Method][1]>}
 */
export async function call(method, params) {
  const response = await postInSession("/rpc", { body: envelope(method, params) });
  return resultOf(await response.json());
}

/**
 * Sends an A2A message in a caller's name, and yields the answer's events.
 * @param {{caller: string, agent: string, message: object, signal: AbortSignal}} request
 * @returns {AsyncGenerator<StreamEvent>}
 */
export async function* stream({ caller, agent, message, signal }) {
  const body = envelope("SendStreamingMessage", { message });
  const response = await postInSession("/playground", {
    body,
    signal,
    headers: { "legate-caller": caller, "legate-agent": agent },
  });
  if (!response.body || isJson(response)) return yield resultOf(await response.json());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unread + lines[0];
    unread = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield resultOf(JSON.parse(line.slice("data:".length)));
  }
}

/** @typedef {{body?: string, signal?: AbortSignal, headers?: Record<string, string>}} Post */

/** @type {(path: string, request: Post) => Promise<Response>} */
function postInSession(path, request) {
  const proof = localStorage.getItem(PROOF) ?? "";
  return post(path, { ...request, headers: { ...request.headers, [PROOF]: proof } }).catch((error) => {
    // Another tab may have signed in meanwhile.
    if (error.cause === 401 && proof === (localStorage.getItem(PROOF) ?? "")) endSession();
    throw error;
  });
}

/** @type {(path: string, request: Post) => Promise<Response>} */
async function post(path, request) {
  const headers = new Headers({ "content-type": "application/json", ...request.headers });
  const response = await fetch(path, { ...request, method: "POST", headers }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  // An anonymous caller's refusal has status 401 too, and says nothing about the session.
  if (response.ok || isJson(response)) return response;
  throw new Error((await response.text()).trim(), { cause: response.status });
}

function endSession() {
  localStorage.removeItem(PROOF);
  session.dispatchEvent(new Event("end"));
}

/** @type {(response: Response) => boolean} */
const isJson = (response) => response.headers.get("content-type")?.startsWith("application/json") ?? false;

/** @type {(method: string, params: object) => string} */
const envelope = (method, params) => JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });

/** @param {{result?: any, error?: {message: string, data?: unknown}}} response */
function resultOf({ result, error }) {
  // A parameter that could not be read has its cause in `data`.
  if (error)
    throw new Error(
      typeof error.data === "string" ? error.data.replace(/ at line \d+ column \d+$/, "") : error.message,
    );
  return result;
}
