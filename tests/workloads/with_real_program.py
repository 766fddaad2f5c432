"""A whole run with the real forge or `mini`, on a scripted GPU and against a scripted model.

Arguments: the backend, the budget in seconds, and the workload's command. It must start in a network
namespace of its own: the programs run a model's commands, and have services of their own to call.
"""

import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from scripted_gpu import ScriptedGpu

from hyperloom.commands.run import optimise
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.settings import Settings

KEY = "sk-test-0123456789"
EDIT = "sed -i '/^def scale(/,/return/ s/BLOCK = 64/BLOCK = 512/' kernels.py"
FINISH = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
QUIET_CODEX = (
    "[analytics]\nenabled = false\n[features]\napps = false\nplugins = false\nremote_plugin = false\n"
)
NUMBERS = itertools.count()


def message(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def call(name, **arguments):
    return {
        "type": "function_call",
        "call_id": f"call_{next(NUMBERS)}",
        "name": name,
        "arguments": json.dumps(arguments),
    }


def to_forge(request, calls):
    may_edit = "native patch/edit capability" in json.dumps(request)
    return call("exec_command", cmd=EDIT) if may_edit and not calls else message("OK")


def to_mini(request, calls):
    if "best_results.json" in json.dumps(request["input"]):  # The agent that selects a patch.
        best = json.dumps({"best_patch_id": "patch_0", "best_patch_file": "patch_0.patch"})
        return message(f"```bash\necho '{best}' > best_results.json && {FINISH}\n```")
    steps = [call("bash", command=EDIT), call("test_perf", description="Wider blocks")]
    return steps[calls] if calls < len(steps) else message(f"```bash\n{FINISH}\n```")


class Responses(BaseHTTPRequestHandler):
    """OpenAI's Responses API, which wants a bearer key."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.partition("?")[0] != "/v1/responses":
            return self.send_error(404)
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self.send_error(401)
        calls = sum(each.get("type") == "function_call_output" for each in request["input"])
        item = {"id": f"item_{next(NUMBERS)}", **self.server.script(request, calls)}
        usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
        response = {"id": f"response_{next(NUMBERS)}", "output": [item], "usage": usage}
        events = [
            {"type": "response.created", "response": {"id": response["id"]}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]
        streamed = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write((streamed if request.get("stream") else json.dumps(response)).encode())

    def log_message(self, *arguments):
        pass


def main(backend, budget_s, *command):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Responses)
    server.script = to_forge if backend == "forge" else to_mini
    threading.Thread(target=server.serve_forever, daemon=True).start()
    home = Path("home").resolve()
    home.mkdir()
    (home / "config.toml").write_text(QUIET_CODEX)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.setdefault("OPENAI_API_KEY", KEY)
    os.environ.update(
        HOME=str(home),
        OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1",
        FORGE_AGENT_OPTIONS_JSON=json.dumps({"home": str(home)}),
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )
    ScriptedGpu(lambda launch: 10 if launch.constexprs["BLOCK"] == 512 else 30).install(pytest.MonkeyPatch())
    settings = Settings(
        backends=[backend], budget_s=budget_s, validation_pairs=0, cache_dir=None, patience_s=120
    )
    optimise(Request(command=command), settings, Silent())


if __name__ == "__main__":
    main(*sys.argv[1:])
