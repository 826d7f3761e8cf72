"""What size costs: a gateway with many agents and keys, or with many tasks, beside one that has next to none."""

import json
import sys
import time
from dataclasses import replace
from decimal import Decimal

import calls
from figures import Figures, Report, medians
from gateway import ACME, CALLER, PRICE, Gateway, agent_table, echo_tables, started
from load import Load, Settings, cost, timed
from processes import Site, new_site

AGENTS, KEYS = 10_000, 100_000
CONNECTIONS = 256


def many_agents(settings: Settings) -> Report:
    print(f"scale: making {KEYS:,} keys", file=sys.stderr)
    with new_site(settings.rig) as site:
        agent = site.serve_rig("agent")
        names = ["acme/echo", *(f"acme/agent-{n}" for n in range(1, AGENTS))]
        few, many = echo_tables(agent), ACME + "".join(agent_table(name, agent) for name in names)
        small, large = started(site, settings.legate, few), started(site, settings.legate, many)
        keys = large.create_keys([f"globex/buyer-{n}" for n in range(KEYS)])
        plain, narrow = sending(site, small, [small.create_key()]), sending(site, large, keys[:1])
        spread = replace(narrow, tokens=keys, call=replace(narrow.call, paths=[f"/agents/{name}" for name in names]))

        life = {"small": start_up(settings, small), "large": start_up(settings, large)}
        for row, gateway, tables in ("small", small, few), ("large", large, many):
            changes = (tables + agent_table(f"acme/added-{n}", agent) for n in range(settings.rounds))
            life[row] |= medians([{"reload_ms": gateway.reload(change) * 1000} for change in changes])
        [first] = timed([large], lambda: spread.for_calls(AGENTS))
        loads = {"small": (small, plain), "large, one agent": (large, narrow), "large, all in turn": (large, spread)}
        costs = compared(settings, loads)
        for row, gateway in ("small", small), ("large", large):
            life[row]["rss_after_calls_mib"] = gateway.rss_kib() / 1024
        costs["large, first calls"] = first | {"cpu_vs_small": first["cpu_us"] / costs["small"]["cpu_us"]}
        return {"scale": life, "scale-send": costs}


def many_tasks(settings: Settings, tasks: int) -> Report:
    print(f"million: storing {tasks:,} tasks", file=sys.stderr)
    with new_site(settings.rig) as site:
        tables = echo_tables(site.serve_rig("agent"))
        small, large = started(site, settings.legate, tables), started(site, settings.legate, tables)
        plain, full = sending(site, small, [small.create_key()]), sending(site, large, [large.create_key()])
        [filling] = timed([large], lambda: full.for_calls(tasks))
        filling |= {"rss_mib": large.rss_kib() / 1024, "store_mib": large.store_mib()}

        life: dict[str, Figures] = {}
        reads: dict[str, Figures] = {}
        for row, gateway, load, stored in ("small", small, plain, 0), ("large", large, full, tasks):
            life[row] = start_up(settings, gateway)
            alone = replace(load, connections=1)
            life[row]["first_call_ms"] = alone.for_calls(1).p50_us / 1000
            reads[row] = medians([queries(gateway, alone, stored + 1) for _ in range(settings.rounds)])
        costs = compared(settings, {"small": (small, plain), "large": (large, full)})
        return {"million-fill": {"large": filling}, "million": life, "million-read": reads, "million-send": costs}


def sending(site: Site, gateway: Gateway, keys: list[str]) -> Load:
    return Load(site, gateway.url, keys, calls.send(calls.letters(calls.SMALL)), CONNECTIONS)


def start_up(settings: Settings, gateway: Gateway) -> Figures:
    figures = medians([{"start_ms": gateway.restart() * 1000} for _ in range(settings.rounds)])
    return figures | {"rss_mib": gateway.rss_kib() / 1024}


def compared(settings: Settings, loads: dict[str, tuple[Gateway, Load]]) -> dict[str, Figures]:
    for _, load in loads.values():
        load.for_calls(2 * CONNECTIONS)
    rounds = [{row: cost(*pair, settings.seconds) for row, pair in loads.items()} for _ in range(settings.rounds)]
    return {
        row: medians([run[row] | {"cpu_vs_small": run[row]["cpu_us"] / run["small"]["cpu_us"]} for run in rounds])
        for row in loads
    }


def queries(gateway: Gateway, load: Load, stored: int) -> Figures:
    """The time to answer a first page of all tasks, two filters that match none, and `legate usage`."""
    nothing = [b'"tasks":[]']
    lists = {
        "list_ms": calls.list_tasks([calls.COMPLETED, b'"totalSize":%d' % stored]),
        "list_by_state_ms": calls.list_tasks(nothing, status="TASK_STATE_WORKING"),
        "list_by_context_ms": calls.list_tasks(nothing, contextId="unused"),
    }
    figures = {name: replace(load, call=call).for_calls(3).p50_us / 1000 for name, call in lists.items()}
    began = time.perf_counter()
    usage = json.loads(gateway.command("usage", "--json"))
    figures["usage_ms"] = (time.perf_counter() - began) * 1000
    bill = [(line["payer"], line["calls"], Decimal(line["amount"])) for line in usage]
    if bill != [(CALLER.partition("/")[0], stored, stored * Decimal(PRICE))]:
        raise SystemExit(f"after {stored} calls, `legate usage` says {usage}")
    return figures
