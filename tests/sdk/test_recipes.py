"""The recipes of docs/sdks.md are the code that the clients and agents run."""

import json
import re

import pytest
from programs import AGENTS, HERE

RECIPES = {
    "Python 1.x": "python/recipes_v1.py",
    "Python 0.3": "python/recipes_v03.py",
    "JavaScript": "js/recipes.js",
    "Rust": "rust/src/lib.rs",
}


@pytest.mark.parametrize("heading", RECIPES)
def test_a_recipe_is_the_tested_file(heading):
    page = (HERE.parent.parent / "docs/sdks.md").read_text()
    section = page.split(f"\n### {heading}\n")[1]
    _comment, code = (HERE / RECIPES[heading]).read_text().split("\n\n", 1)
    assert re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1] == code


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_without_a_key_delegates_with_its_run_token(gateway, agent):
    task = gateway.send(agent, f"relay {gateway.url('js-http-worker')}").raise_for_status().json()["task"]
    assert "".join(part["text"] for part in task["artifacts"][0]["parts"]) == "a direct reply"
    [hop] = json.loads(gateway.command("audit", "--json", "--caller", f"acme/{agent}"))
    assert (hop["requester"], hop["depth"]) == ("acme/app", 1)
