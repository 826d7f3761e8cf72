"""A stand-in for an agent that would ask a model: worker.py security|style|editor PORT

It adds what it was sent, and when it worked, to ROLE.jsonl in the working folder.
"""

import asyncio
import json
import re
import sys
import time

from serving import serve


async def security(code):
    await asyncio.sleep(2)
    return "It runs its input as code." if "eval(" in code else "It has no known flaw."


async def style(code):
    await asyncio.sleep(2)
    return "It has a name of one letter." if re.search(r"\b[a-z] =", code) else "It reads well."


async def editor(text):
    return "\n".join(f"{step}: {result}" for step, result in re.findall(r"The result of step (\S+):\n(.*)", text))


ROLES = {
    "security": (security, "Reviews code for flaws."),
    "style": (style, "Reviews the style of code."),
    "editor": (editor, "Makes one report of several."),
}


def main(role, port):
    work, description = ROLES[role]

    async def answer(context):
        began, text = time.time(), context.get_user_input()
        result = await work(text)
        tools = context.call_context.state["headers"].get("legate-tools")
        with open(f"{role}.jsonl", "a") as log:
            print(json.dumps({"text": text, "tools": tools, "began": began, "ended": time.time()}), file=log)
        return result

    serve(role, description, answer, int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
