"""Times each path through the gateway against its own plain JSON-RPC call."""

import sys
from dataclasses import replace

import calls
from cases import CASES, Stage
from figures import Figures, Report, medians
from load import Settings, Tally, timed
from processes import new_site

BASELINE = "jsonrpc-1k"
FILES = "files"


def measure(settings: Settings, names: list[str]) -> Report:
    """Every round times the baseline too, so that a machine's drift between rounds stays out of the ratios."""
    names = list(dict.fromkeys([BASELINE, *names]))
    rounds = [{name: one(settings, name) for name in names} for _ in range(settings.rounds)]
    for run in rounds:
        for rows in run.values():
            for figures in rows.values():
                figures["cpu_vs_plain"] = figures["cpu_us"] / run[BASELINE]["legate"]["cpu_us"]
    return {name: {row: medians([run[name][row] for run in rounds]) for row in rounds[0][name]} for name in names}


def one(settings: Settings, name: str) -> dict[str, Figures]:
    """Each has new gateways, so that none inherits another's store or memory."""
    print(name, file=sys.stderr)
    if name == FILES:
        return files(settings)
    set_up, size = CASES[name]
    with new_site(settings.rig) as site:
        trial = set_up(Stage(site, settings.legate, size))
        # Cards and keys are fetched, and connections to the agent opened, before the clock starts.
        early = trial.load.for_calls(2 * trial.load.connections).calls
        trial.settle(early)

        def work() -> Tally:
            done = trial.load.for_seconds(settings.seconds)
            trial.settle(early + done.calls)
            return done

        costs = timed(list(trial.gateways.values()), work)
        return {
            row: figures | {"cpu_us": figures["cpu_us"] / trial.passes, "peak_mib": gateway.peak_rss_kib() / 1024}
            for (row, gateway), figures in zip(trial.gateways.items(), costs, strict=True)
        }


def files(settings: Settings) -> dict[str, Figures]:
    """One delegation with 50 MiB of files, which the agent sends back."""
    with new_site(settings.rig) as site:
        trial = Stage(site, settings.legate, calls.LARGE).trial(calls.delegate_files(5, 10 * 2**20))
        gateway, load = trial.gateways["legate"], replace(trial.load, connections=1)
        [figures] = timed([gateway], lambda: load.for_calls(1))
        return {"legate": figures | {"peak_mib": gateway.peak_rss_kib() / 1024}}
