// An operator's work, in a real browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { browse, echoAgent, launch, serve } from "./harness.js";

const HOSTILE = `<img src=x onerror="alert(1)"><script>alert(2)</script><b id="injected">&amp;</b>`;

/** @type {(t: import("./harness.js").Test, label?: string) => ReturnType<typeof serve>} */
async function desk(t, label = "Echo") {
  const url = await echoAgent(t, label);
  return serve(
    t,
    `[agents."acme/front"]
    url = "${url}"
    inbound = ["acme/*"]
    outbound = ["acme/tax"]
    price = "0.25"
    escalate = [{ keywords = ["refund"], to = "owner_inbox" }, { keywords = ["tax"], to = "acme/tax" }]
    [agents."acme/tax"]
    url = "${url}"
    inbound = ["acme/front"]
    price = "2"`,
  );
}

test("an operator signs in, answers an escalation, releases it and opens its chain", async (t) => {
  const legate = await desk(t);
  const { page, problems, open, press, see } = await browse(t, legate.run("console"));
  await see("Nothing is waiting");
  assert.doesNotMatch(page.url(), /sign-in/);

  const say = legate.caller("acme/maria", "acme/front");
  const waiting = say("I want a refund.");
  await page.getByRole("link", { name: /acme\/maria.*Waiting/ }).click();
  await see("I want a refund.");
  await page.getByRole("textbox", { name: "Reply" }).fill("It is on its way.");
  await press("Send reply");
  const { status } = await waiting;
  assert.deepEqual([status.state, status.message.parts[0].text], ["TASK_STATE_COMPLETED", "It is on its way."]);

  await see("With a person");
  await page.getByRole("textbox", { name: "Reply" }).fill("Allow three days.");
  await page.keyboard.press("Enter");
  await see("Not sent yet");
  await press("Release bridge");
  await page.getByLabel("Notes for the agent").fill("Refunded in full.");
  await press("Release");
  await see("Nothing is waiting");
  assert.match(JSON.stringify((await say("Thank you.")).artifacts), /"releasedBy":"owner".*Refunded in full/);

  await say("And the tax?");
  await page.getByRole("link", { name: /acme\/maria.*Bridge/ }).click();
  await press("Release bridge");
  await press("Release");
  await see("Nothing is waiting");
  assert.equal(legate.run("inbox", "--json"), "[]");

  await open("Chains");
  await page.getByRole("link", { name: "acme/maria → acme/front" }).first().click();
  await see("$2.25");
  await page.getByRole("button", { name: /acme\/tax.*Completed.*\$2\.00/ }).click();
  await page
    .getByRole("region", { name: "Messages" })
    .getByText(/And the tax\?.*handoff/s)
    .waitFor();
  assert.deepEqual(problems, []);
});

test("a conversation is moved to another destination", async (t) => {
  const url = await echoAgent(t, "Echo");
  // No secret is set, so no notice is sent.
  /** @type {(name: string, trusts: string, channel: string) => string} */
  const destination = (name, trusts, channel) => `[channels.slack."${name}"]
    url = "${url}"
    channel = "${channel}"
    token = { secret = "bot" }
    signing_secret = { secret = "hook" }
    trusts = ["${trusts}"]`;
  const legate = await serve(
    t,
    `${destination("acme/help", "acme/legal", "C1")}
    ${destination("acme/legal", "acme/help", "C2")}
    [agents."acme/front"]
    url = "${url}"
    inbound = ["acme/*"]
    destinations = ["acme/help"]
    escalate = [{ keywords = ["refund"], to = "slack" }]`,
  );
  const waiting = legate.caller("acme/maria", "acme/front")("A refund, please.");
  const { page, problems, press, see } = await browse(t, legate.run("console"));
  await page.getByRole("link", { name: "acme/maria" }).click();
  await see("acme/front → acme/help (slack)");
  await press("Move");
  await press("Move conversation");
  await see("acme/front → acme/legal (slack)");
  await see("Moved from");
  await press("Release bridge");
  await see("The caller still waits");
  await press("Release");
  assert.equal((await waiting).status.state, "TASK_STATE_REJECTED");
  assert.deepEqual(problems, []);
});

test("what agents, callers and operators write stays text", async (t) => {
  const legate = await desk(t, HOSTILE);
  const say = legate.caller("acme/eve", "acme/front");
  await say(HOSTILE);
  const waiting = say(`refund ${HOSTILE}`);
  const token = legate.run("operator", "create", HOSTILE.slice(0, 64));
  const { page, problems, open, press } = await browse(t, legate.run("console", "--token", token));
  /** @param {import("playwright-core").Locator} place */
  async function showsAsText(place) {
    await place.getByText(HOSTILE).first().waitFor();
    assert.equal(await page.locator("#injected, img[src=x], body script").count(), 0);
  }

  await page.getByRole("link", { name: "acme/eve" }).click();
  await showsAsText(page.getByRole("log"));
  await page.getByRole("textbox", { name: "Reply" }).fill(HOSTILE);
  await press("Send reply");
  await waiting;
  await open("Chains");
  await page.getByRole("link", { name: "acme/eve" }).last().click();
  await showsAsText(page.getByRole("region", { name: "Messages" }));
  await showsAsText(page.getByRole("region", { name: "Artifacts" }));
  await open("Agents");
  await page.getByRole("table").getByRole("link", { name: "acme/front" }).click();
  await showsAsText(page.getByRole("region", { name: "Card" }));
  await page.getByRole("link", { name: "Try in Playground" }).click();
  await page.getByRole("textbox", { name: "Message" }).fill(HOSTILE);
  await press("Send");
  await showsAsText(page.locator(".answer"));
  assert.deepEqual(problems, []);
});

test("a room shows its messages as text, as they come, and an organization's usage is split", async (t) => {
  const legate = await serve(
    t,
    `[agents."acme/front"]
    url = "${await echoAgent(t, "Echo")}"
    inbound = ["acme/*"]
    price = "0.25"
    [rooms."acme/dev"]
    members = ["acme/eve", "acme/front"]
    managers = ["acme/eve"]
    pause = "100ms"`,
  );
  const eve = legate.member("acme/eve", "acme/dev");
  const token = legate.run("operator", "create", "Ada", "--org", "acme");
  const { page, problems, open, press, see } = await browse(t, legate.run("console", "--token", token));
  await open("Rooms");
  await page.getByRole("link", { name: "acme/dev" }).click();
  await see("No messages");
  await eve("room_notes", { text: HOSTILE });
  await eve("room_post", { text: `@front ${HOSTILE} ${"word ".repeat(300)}the end` });
  await page.getByRole("link", { name: "Done acme/front" }).waitFor();
  await page.getByRole("region", { name: "Notes" }).getByText(HOSTILE).waitFor();
  await page.getByRole("button", { name: "Read all" }).first().click();
  await page
    .getByRole("dialog")
    .getByText(`${HOSTILE} ${"word ".repeat(300)}the end`)
    .waitFor();
  assert.equal(await page.locator("#injected, img[src=x], body script").count(), 0);
  await press("Close");
  await open("Usage");
  await see(/^Paid\$0\.25Earned\$0\.25/);
  assert.deepEqual(problems, []);
});

test("the demo fills every page, wide and at phone width", async (t) => {
  const { found: link } = await launch(t, ["demo"], /(http\S+#sign-in=\w+)\n/);
  const { page, problems, open, press, see } = await browse(t, link);
  const shown = {
    Inbox: ["globex/maria", /^Bridge$/],
    Rooms: ["acme/dev"],
    Agents: ["acme/support → acme/security", /^Up$/],
    Chains: ["PAYMENT_REQUIRED", /^Failed$/, /^Needs input$/],
    Usage: ["Spend over time", /^initech$/],
    Keys: ["acme/you"],
    Playground: ["Say something"],
  };
  for (const width of [375, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    for (const [title, texts] of Object.entries(shown)) {
      await open(title);
      for (const text of texts) await see(text);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${title} is too wide`);
    }
    await open("Rooms");
    await page.getByRole("link", { name: "acme/dev" }).click();
    for (const text of [/^Queued$/, /^Waiting for input$/, /^Done$/, /^Failed$/, "Agent of acme/maya", "Maya decides"])
      await see(text);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "A room is too wide");
  }

  await page.getByRole("link", { name: "Failed acme/deployer" }).click();
  await page.getByRole("region", { name: "Waterfall" }).getByText("Failed").waitFor();
  await open("Agents");
  await page.getByRole("table").getByRole("link", { name: "acme/atlas" }).click();
  await see("It has no endpoint and no card");
  await see(/^no endpoint$/);

  await open("Playground");
  await page.getByLabel("Agent", { exact: true }).fill("acme/deployer");
  await press("Add agent");
  await page.getByLabel("Agent", { exact: true }).last().fill("acme/security");
  for (const [text, answer] of [
    ["Ship it.", "To staging or to production?"],
    ["staging", "Roll out to staging in three steps: 1%, 25%, then all."],
  ]) {
    await page.getByRole("textbox", { name: "Message" }).fill(text);
    await press("Send");
    await see(answer);
  }
  await see("INBOUND_DENIED");
  await page.getByRole("link", { name: "Open chain" }).last().click();
  await page.getByRole("region", { name: "Waterfall" }).getByText("Needs input").waitFor();
  await open("Playground");
  await see("To staging or to production?");

  await open("Chains");
  await page.getByLabel("Go to a task id").fill("1234");
  await see("That is no task id");
  await page.getByLabel("Caller").fill("acme/intern");
  await page.getByRole("link", { name: "acme/intern → acme/security" }).click();
  await see('add "acme/intern" to the inbound of acme/security');
  await open("Usage");
  await press("Add credit to hooli");
  await page.getByLabel("Amount").fill("12.5");
  await press("Add credit");
  await page.getByRole("row", { name: /hooli Prepaid.*\$12\.50/ }).waitFor();
  assert.deepEqual(problems, []);
});

test("chains are paged with no gap, searched and canceled", async (t) => {
  const legate = await desk(t);
  const say = legate.caller("acme/app", "acme/front");
  await Promise.all(Array.from({ length: 60 }, () => say("Hello")));
  const { page, problems, open, press, see } = await browse(t, legate.run("console"));
  await open("Chains");
  const seen = new Set();
  for (const range of ["1–25,", "26–50,", "51–60,"]) {
    if (seen.size) await press("Next");
    await see(range);
    for (const link of await page.getByRole("table").getByRole("link").all()) seen.add(await link.getAttribute("href"));
  }
  assert.equal(seen.size, 60);

  await page.getByLabel("Outcome").selectOption("Running");
  await see("No call matches");
  const held = say("hold");
  await page.getByRole("table").getByRole("link").click();
  await press("Cancel task");
  await press("Cancel task");
  assert.equal((await held).status.state, "TASK_STATE_CANCELED");
  assert.deepEqual(problems, []);
});

test("keys are made and revoked, and a session ends with a sign-out or with its token", async (t) => {
  const legate = await serve(t, "");
  const link = legate.run("console");
  const { page, problems, open, press, see } = await browse(t, link);
  for (const [title, text] of [
    ["Agents", "No agents yet"],
    ["Chains", "No calls yet"],
    ["Usage", "No accounts yet"],
    ["Keys", "No keys yet"],
  ]) {
    await open(title);
    await see(text);
  }
  await press("Create key");
  await page.getByLabel("Holder").fill("no-org");
  await press("Create key");
  await see("is not a name of the form org/name");
  await page.getByLabel("Holder").fill("acme/app");
  await press("Create key");
  assert.match(await page.getByLabel("The new key").inputValue(), /^lgk_[\da-f]{48}$/);
  await press("Done");
  await page.getByRole("button", { name: /^Revoke key .* of acme\/app/ }).click();
  await press("Revoke key");
  await see("No keys yet");
  assert.equal(await page.evaluate(() => document.cookie), "");
  assert.deepEqual(problems, []);

  await page.goto(link);
  await see("This link has been used, or has expired. You are still signed in as Master key.");
  await press("Sign out");
  await see("Sign in to Legate");
  await page.goto(link);
  await see("This link has been used");

  const { id, token } = JSON.parse(legate.run("operator", "create", "Ada", "--read-only", "--json"));
  await page.goto(legate.run("console", "--token", token));
  await open("Playground");
  await see("This token may only read");
  legate.run("operator", "revoke", id);
  await see("Your session has ended");
});
