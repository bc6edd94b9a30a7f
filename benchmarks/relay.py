"""A model server on loopback whose replies are written by hand, or by whoever reads a folder.

    python benchmarks/relay.py FOLDER [--port N]
    igym run TASK -a AGENT -m openai/relay --base-url URL -M timeout=3600

It prints its URL. Each request is written to FOLDER/N.request.txt, and answered once
FOLDER/N.reply.txt is there and has not changed for a second. A request that extends an earlier one
shows only what is new, and counts in full. Tokens are estimated from the length of the text, and
FOLDER/usage.txt has the totals. A reply may end with tool calls, whose values need no quoting:

    @call shell
    @arg timeout
    600
    @arg command
    g++ -O2 solver.cpp && ./a.out
"""

import argparse
import json
import re
import threading
import time
from pathlib import Path

from igym.models.prices import estimate_tokens
from igym.testing import ScriptedServer, call
from igym.testing.script import as_message

CALLS = """\
To call tools, end your reply with a line `@call NAME` for each call. After it, give each argument
as a line `@arg NAME`, and its value on the lines that follow, with no quotes, escapes or fences."""


class Relay:
    """The script of a `ScriptedServer`, which takes its replies from files."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        """Each as its parts. One that is sent again keeps its number."""
        self.tokens = {}
        self.lock = threading.Lock()

    def __call__(self, request):
        with self.lock:
            if (parts := list(parts_of(request))) not in self.requests:
                self.write_request(parts)
            number = self.requests.index(parts) + 1
        file = self.folder / f"{number}.reply.txt"
        while not file.exists() or time.time() - file.stat().st_mtime < 1:
            time.sleep(0.2)
        reply = read_reply(file.read_text(encoding="utf-8-sig"))
        with self.lock:
            self.tokens[number] = estimate_tokens(request, as_message(reply, request))[:2]
            read, written = map(sum, zip(*self.tokens.values(), strict=True))
            usage = f"{len(self.tokens)} calls, about {read} tokens in and {written} out\n"
            (self.folder / "usage.txt").write_text(usage)
        return reply

    def write_request(self, parts):
        shown = parts
        for number, earlier in enumerate(self.requests, 1):
            if parts[: len(earlier)] == earlier:
                shown = [f"[All of request {number}, and then:]", *parts[len(earlier) :]]
        self.requests.append(parts)
        draft = self.folder / "request.tmp"
        draft.write_text("\n\n".join(shown) + "\n", encoding="utf-8")
        draft.replace(self.folder / f"{len(self.requests)}.request.txt")


def parts_of(request):
    if request.tools:
        schemas = (json.dumps(tool.to_wire()["function"]) for tool in request.tools)
        yield "\n".join(["===== tools", *schemas, CALLS])
    for message in request.messages:
        lines = [f"===== {message.role}", message.text]
        for each in message.tool_calls:
            lines.append(f"@call {each.name}")
            lines += [f"@arg {name}\n{value}" for name, value in each.arguments.items()]
        yield "\n".join(lines)


def read_reply(text):
    def sections(marker, text):
        head, *rest = re.split(rf"^@{marker} +(\S+)[ \n]?", text, flags=re.MULTILINE)
        return head, zip(rest[::2], rest[1::2], strict=True)

    words, calls = sections("call", text)
    return [
        words,
        *(
            call(name, **{key: value.removesuffix("\n") for key, value in sections("arg", body)[1]})
            for name, body in calls
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if any(args.folder.glob("*.reply.txt")):
        parser.error(f"{args.folder} has replies already. Give an empty folder.")
    with ScriptedServer(Relay(args.folder), port=args.port) as server:
        print(server.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
