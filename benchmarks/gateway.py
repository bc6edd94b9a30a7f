"""What the gateway adds to a request at 300 turns, beside LiteLLM's proxy.

    python -m venv /tmp/proxy && /tmp/proxy/bin/pip install 'litellm[proxy]'
    python benchmarks/gateway.py /tmp/proxy/bin/litellm

One small client talks to an instant, scripted server on loopback: directly; through the proxy;
through the gateway alone, behind a bare HTTP server; and as the outside agent of a run, which adds
the sandbox, snapshots, the journal and fsync.
Each turn adds a tool call and its result of 2 KB. The figures are for the last 50 turns, less
those of the direct calls: the mean CPU time of all processes, and the median latency.
"""

import asyncio
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from igym.gateway import Gateway, GatewayRequest
from igym.gateway.protocols.chat_completions import ServedChatCompletions
from igym.gateway.protocols.messages import ServedMessages
from igym.gateway.protocols.responses import ServedResponses
from igym.models import Completion, Message, Model, ToolCall, Usage

sys.path.insert(0, str(Path(__file__).parent / "peers"))
from processes import adopt_orphans, cpu_seconds, launch

TURNS, MEASURED = 300, 50
CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"
WRITERS = {CHAT: ServedChatCompletions, RESPONSES: ServedResponses, MESSAGES: ServedMessages}
IGYM_MODELS = {
    CHAT: "openai/scripted",
    RESPONSES: "openai/responses/scripted",
    MESSAGES: "anthropic/scripted",
}
PAIRS = {
    (CHAT, CHAT): "openai/gpt-4o-mini",
    (RESPONSES, RESPONSES): "openai/gpt-4o-mini",
    (MESSAGES, MESSAGES): "anthropic/claude-haiku-4-5",
    (RESPONSES, CHAT): "custom_openai/gpt-4o-mini",
    (MESSAGES, CHAT): "custom_openai/gpt-4o-mini",
    (CHAT, MESSAGES): "anthropic/claude-haiku-4-5",
}
"""For the client's and the server's protocol, the model that makes the proxy speak the latter."""
OFFLINE = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
    "AUTOROUTER_PRESETS",
)
KEY = "sk-only-for-this-benchmark-on-loopback"

CLIENT = """
import http.client, json, os, sys, time

path, model, turns = sys.argv[1], sys.argv[2], int(sys.argv[3])
server = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
key = os.environ["OPENAI_API_KEY"]
headers = {"authorization": "Bearer " + key, "content-type": "application/json"}
schema = {"type": "object", "properties": {"turn": {"type": "integer"}}}
fields = {
    "chat/completions": {
        "tools": [{"type": "function", "function": {"name": "work", "parameters": schema}}]
    },
    "responses": {"tools": [{"type": "function", "name": "work", "parameters": schema}]},
    "messages": {"tools": [{"name": "work", "input_schema": schema}], "max_tokens": 1000},
}[path]
start = json.dumps({"model": model, **fields, "input" if path == "responses" else "messages": []})
body, seconds = start[:-2].encode() + b'{"role": "user", "content": "Work."}', []
for turn in range(turns):
    began = time.perf_counter()
    server.request("POST", "/v1/" + path, body + b"]}", headers)
    response = server.getresponse()
    reply = json.loads(response.read())
    seconds.append(time.perf_counter() - began)
    assert response.status == 200, reply
    text = "".join(f"line {line:3} of the output of turn {turn:4}\\n" for line in range(55))
    if path == "responses":
        call = reply["output"][-1]
        new = [call, {"type": "function_call_output", "call_id": call["call_id"], "output": text}]
    elif path == "messages":
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": text}
        new = [{"role": "assistant", "content": reply["content"]}]
        new.append({"role": "user", "content": [result]})
    else:
        said = reply["choices"][0]["message"]
        new = [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": text}]
    body += b"," + json.dumps(new).encode()[1:-1]
print(json.dumps(seconds))
"""


async def serve(model: str, url: str) -> None:
    """The gateway alone, as a process that prints its port."""
    gateway = Gateway(Model(model, base_url=url))

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while line := await reader.readline():
            size = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            request = GatewayRequest(
                *line.decode().split()[:2], {}, await reader.readexactly(int(size))
            )
            writer.write(ok((await gateway.read(request).send()).response.body))

    server = await asyncio.start_server(answer, "127.0.0.1", 0, limit=2**24)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def ok(content: bytes) -> bytes:
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(content) + content


class Upstream(BaseHTTPRequestHandler):
    """Asks for one more call, without reading the request. It also takes the CPU readings."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    protocol, turn, cpu = CHAT, 0, 0.0

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        assert self.path.partition("?")[0] == f"/v1/{self.protocol}", self.path
        Upstream.turn += 1
        if self.turn in (TURNS - MEASURED, TURNS):
            Upstream.cpu = cpu_seconds() - Upstream.cpu
        call = ToolCall(f"call_{self.turn}", "work", {"turn": self.turn})
        reply = Completion(Message("assistant", "", (call,)), Usage(1, 10, 5))
        answer = WRITERS[self.protocol](network=False).write(reply, {})
        self.wfile.write(ok(json.dumps({**answer, "model": "scripted"}).encode()))


def measure(protocol: str, command: list[object], url: str = "") -> tuple[float, float]:
    """The milliseconds of CPU and of latency of a request. The command prints the latencies."""
    Upstream.protocol, Upstream.turn, Upstream.cpu = protocol, 0, 0.0
    env = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert not done.returncode and Upstream.turn == TURNS, done.stdout + done.stderr
    latency = statistics.median(json.loads(done.stdout)[-MEASURED:])
    return 1000 * Upstream.cpu / MEASURED, 1000 * latency


def through_proxy(litellm: str, folder: Path, url: str) -> dict:
    models = [
        {"model_name": f"m{number}", "litellm_params": {"model": name, "api_key": KEY}}
        for number, name in enumerate(PAIRS.values())
    ]
    for (_, backbone), model in zip(PAIRS, models, strict=True):
        model["litellm_params"]["api_base"] = url[:-3] if backbone == MESSAGES else url
    (folder / "proxy.yaml").write_text(json.dumps({"model_list": models}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    command = [litellm, "--config", "proxy.yaml", "--host", host, "--port", port]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE}
    env |= {"LITELLM_MASTER_KEY": KEY, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    with launch([*command, "--telemetry", "False"], folder, env) as proxy:
        while not is_listening(host, port):
            if proxy.process.poll() is not None:
                raise proxy.failure("did not start")
            time.sleep(0.5)
        client = [sys.executable, folder / "client.py"]
        return {
            pair: measure(pair[1], [*client, pair[0], f"m{n}", TURNS], f"http://{host}:{port}/v1")
            for n, pair in enumerate(PAIRS)
        }


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def through_gateway(backbone: str, client: list[object], url: str) -> tuple[float, float]:
    command = [sys.executable, __file__, "serve", IGYM_MODELS[backbone], url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            return measure(backbone, client, f"http://127.0.0.1:{int(server.stdout.readline())}/v1")
        finally:
            server.kill()


def through_igym(caller: str, backbone: str, folder: Path, url: str) -> tuple[float, float, str]:
    """The same figures, and the journal's size after a third, two thirds and all of the calls."""
    (agent := folder / "client.toml").write_text(
        f'run = "python3 $IGYM_AGENT/client.py {caller} any {TURNS} > latencies.json"'
    )
    with tempfile.TemporaryDirectory() as out:
        run = f"igym.run({str(agent)!r}, None, model, out={out + '/run'!r})"
        code = (
            "import asyncio, igym, igym.models\n"
            f"model = igym.models.Model({IGYM_MODELS[backbone]!r}, base_url={url!r})\n"
            f"print((asyncio.run({run}).workspace / 'latencies.json').read_text())"
        )
        figures = measure(backbone, [sys.executable, "-c", code])
        size, sizes = 0, []
        for line in Path(out, "run/journal.jsonl").read_bytes().splitlines(keepends=True):
            size += len(line)
            sizes += [size] * (b'"kind":"llm"' in line)
    return *figures, ", ".join(f"{sizes[TURNS * n // 3 - 1] / 1000:.0f}" for n in (1, 2, 3))


def main(litellm: str | None = None) -> None:
    adopt_orphans()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    with tempfile.TemporaryDirectory() as name:
        (client := (folder := Path(name)) / "client.py").write_text(CLIENT)
        proxy = through_proxy(litellm, folder, url) if litellm else {}
        print("| Client | Model | ms of CPU: alone, in a run, proxy | Latency | Journal, KB |")
        for caller, backbone in PAIRS:
            command = [sys.executable, client, caller, "any", TURNS]
            direct, alone = measure(caller, command, url), through_gateway(backbone, command, url)
            *ours, journal = through_igym(caller, backbone, folder, url)
            theirs = proxy.get((caller, backbone), [float("nan")] * 2)
            added = [
                ", ".join(f"{each[at] - direct[at]:.1f}" for each in (alone, ours, theirs))
                for at in (0, 1)
            ]
            print("|", " | ".join([caller, backbone, *added, journal]), "|", flush=True)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[2:])) if sys.argv[1:2] == ["serve"] else main(*sys.argv[1:])
