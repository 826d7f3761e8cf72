"""An agent on the official Python SDK 1.x: room_agent.py NAME PORT

It adds each message to NAME.jsonl, and answers once the file NAME.go exists.
"""

import asyncio
import json
import sys
from pathlib import Path

from serving import serve


def main(name, port):
    async def answer(context):
        with open(f"{name}.jsonl", "a") as log:
            print(json.dumps(context.get_user_input()), file=log)
        while not Path(f"{name}.go").exists():
            await asyncio.sleep(0.05)
        return f"{name} is done"

    serve(name, "Works when it is let.", answer, int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
