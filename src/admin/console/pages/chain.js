// One chain as a waterfall, and the task of the run that is chosen in it.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, duration, moment, money, sentence, sum } from "../format.js";
import { liveView } from "../live.js";
import { bubble } from "../parts/messages.js";
import { REFUSALS, hasEnded, outcomeBadge, stateBadge, whyLink } from "../parts/runs.js";
import { extent, waterfall } from "../parts/waterfall.js";
import { link, remember } from "../router.js";
import { ask, backLink, heading, panel, stats, toast } from "../widgets.js";

/** @param {Visit} visit */
export function chainPage({ rest: id, query, signal, me }) {
  let wanted = query.get("run");

  async function load() {
    const runs = await call("trace", { id });
    const chosen =
      runs.find((run) => run.run === wanted) ?? runs.find((run) => run.task === id.toLowerCase()) ?? runs[0];
    const task = chosen.task ? await call("task_read", { id: chosen.task }).catch(sentence) : null;
    // An open run's bar grows though nothing else changes.
    return { runs, chosen, task, now: runs.some((run) => !run.ended) && Date.now() };
  }

  /** @param {Run} run */
  function choose(run) {
    remember({ run: (wanted = run.run) });
    view.refresh();
  }

  /** @type {(chain: Awaited<ReturnType<typeof load>>) => Child} */
  function render({ runs, chosen, task }) {
    const [first] = runs;
    return [
      heading(
        `${first.caller} → ${first.agent}`,
        [moment(first.started), " · ", h("code", {}, id)],
        outcomeBadge(runs.findLast((run) => run.task === first.task)?.outcome ?? null),
      ),
      h(
        "div",
        { class: "stack" },
        stats([
          ["Duration", duration(extent(runs).length)],
          ["Cost", money(sum(runs.filter((run) => run.charged).map((run) => run.price)))],
          ["Runs", count(runs.filter((run) => run.task).length)],
          ["Refusals", count(runs.filter((run) => REFUSALS.includes(run.outcome ?? "")).length)],
        ]),
        h("section", { class: "card", "aria-label": "Waterfall" }, waterfall(runs, chosen, choose)),
        task && typeof task === "object" ? taskPanels(task, me) : runPanel(chosen, task),
      ),
    ];
  }

  const view = liveView(signal, { every: 2000, load, render });
  return [backLink(link("chains"), "Chains"), view.element];
}

/** For a run that has no task to show. @type {(run: Run, problem: string | null) => Child} */
function runPanel(run, problem) {
  const why = whyLink(run);
  const text = problem
    ? `Its messages cannot be shown. They are kept for a shorter time than this record. ${problem}`
    : `The call of ${run.caller} to ${run.agent} at depth ${run.depth} did not reach it${run.rule ? `: rule ${run.rule} refused it` : ""}. `;
  return panel(
    run.agent,
    outcomeBadge(run.outcome),
    h("p", { class: "padded" }, text, why && h("a", { href: why }, "See why")),
  );
}

/** @type {(task: TaskText, me: Whoami) => Child} */
function taskPanels({ id, caller, agent, state, messages, artifacts, cut }, me) {
  const cancel = () =>
    ask({
      title: "Cancel this task?",
      content: h("p", {}, `${agent} is asked to stop, and the calls that it has open are canceled too. Charges stay.`),
      action: "Cancel task",
      danger: true,
      submit: () =>
        call("task_cancel", { id }).then((state) =>
          toast(hasEnded(state) ? "The task has ended." : "The agent has been asked to stop."),
        ),
    });
  const controls = h(
    "div",
    { class: "row" },
    stateBadge(state),
    !hasEnded(state) && !me.readOnly && h("button", { "data-key": "cancel", click: cancel }, "Cancel task"),
  );
  return [
    h(
      "div",
      { class: "halves" },
      panel(
        "Messages",
        controls,
        h(
          "div",
          { class: "log" },
          messages.map(({ label, text }) =>
            label === "caller" ? bubble("theirs", caller, text) : bubble("ours", agent, text),
          ),
        ),
      ),
      panel(
        "Artifacts",
        h("code", { class: "muted extra" }, id),
        h(
          "div",
          { class: "padded stack" },
          artifacts.length
            ? artifacts.map(({ label, text }) =>
                h("figure", { class: "artifact" }, h("figcaption", {}, label), h("pre", { dir: "auto" }, text)),
              )
            : h("p", { class: "muted" }, hasEnded(state) ? "It made none." : "None so far."),
        ),
      ),
    ),
    cut && h("p", { class: "notice" }, `This task is too long to show whole. “legate tasks show ${id}” prints it.`),
  ];
}
