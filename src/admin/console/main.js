// Signs in, and then shows the page that the address names.

import { call, hasSession, session, signIn } from "./api.js";
import { fill } from "./dom.js";
import { refreshTimes, sentence, useCurrency } from "./format.js";
import { agents } from "./pages/agents.js";
import { chains } from "./pages/chains.js";
import { inbox } from "./pages/inbox.js";
import { keys } from "./pages/keys.js";
import { playground } from "./pages/playground.js";
import { rooms } from "./pages/rooms.js";
import { usage } from "./pages/usage.js";
import { currentRoute } from "./router.js";
import { shell, signInScreen } from "./shell.js";
import { toast } from "./widgets.js";

/** In the order of the menu. */
const PAGES = [inbox, rooms, agents, chains, usage, keys, playground];

const linkSecret = () => /^#sign-in=(\w+)$/.exec(location.hash)?.[1];

let sitting = new AbortController();

/** @param {string} [why] */
function showSignIn(why) {
  sitting.abort();
  document.title = "Sign in · Legate";
  fill(document.body, signInScreen(why));
}

/** @param {Whoami} me */
function showConsole(me) {
  sitting.abort();
  sitting = new AbortController();
  useCurrency(me.currency);
  const frame = shell(me, PAGES, sitting.signal);
  fill(document.body, frame.element);
  let visit = new AbortController();
  function navigate() {
    visit.abort();
    visit = new AbortController();
    const { page: path, rest, query } = currentRoute();
    const page = PAGES.find((page) => page.path === path) ?? PAGES[0];
    const signal = AbortSignal.any([visit.signal, sitting.signal]);
    frame.show(page, page.render({ rest, query, me, signal, sitting: sitting.signal }));
  }
  window.addEventListener("hashchange", () => linkSecret() || navigate(), { signal: sitting.signal });
  navigate();
}

async function start() {
  const secret = linkSecret();
  let refusal = "";
  try {
    if (secret) {
      history.replaceState(null, "", "/");
      // Opening a spent link again is no reason to end the session that it began.
      await signIn(secret).catch((error) => (hasSession() ? (refusal = sentence(error)) : Promise.reject(error)));
    }
    if (!hasSession()) return showSignIn();
    const me = await call("whoami", {});
    showConsole(me);
    if (refusal) toast(`${refusal} You are still signed in as ${me.name}.`);
  } catch (error) {
    showSignIn(refusal || (secret || hasSession() ? sentence(error) : "Your session has ended."));
  }
}

session.addEventListener("end", () => showSignIn("Your session has ended."));
window.addEventListener("hashchange", () => linkSecret() && start());
// Another tab has signed in as someone else, or out.
window.addEventListener("storage", start);
setInterval(refreshTimes, 20_000);
start();
