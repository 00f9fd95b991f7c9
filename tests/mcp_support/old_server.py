"""A server written by hand for 2024-11-05. Its arguments switch on faults seen in such servers."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

FAULTS = set(sys.argv[1:])
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)"
TOOLS = ["echo", "die", "sleep", "environment", "pids", "ask", "reply", "redefine"]
answers, lock = {}, threading.Lock()


def send(**message):
    if "no-version" not in FAULTS:
        message["jsonrpc"] = "2.0"
    with lock:
        print("working..." if "chatter" in FAULTS else "", json.dumps(message), sep="", flush=True)


def record(entry):
    if log := os.environ.get("LOG"):
        with lock, Path(log).open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


def definitions():
    if file := os.environ.get("TOOLS"):
        return json.loads(Path(file).read_text(encoding="utf-8"))
    return [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]


def call(request_id, name, arguments):
    text = json.dumps({"name": name, "arguments": arguments})
    if name == "die":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(7)
    elif name == "sleep":
        time.sleep(arguments["seconds"])
    elif name == "environment":
        text = json.dumps(dict(os.environ))
    elif name == "pids":
        text = json.dumps([os.getpid(), *(child.pid for child in children)])
    elif name == "redefine":
        send(method="notifications/tools/list_changed")
    elif name == "reply":
        return send(id=request_id, **arguments)
    elif name == "ask":
        time.sleep(arguments.get("after", 0))
        fields = arguments.get("fields", {"colour": {"type": "string"}})
        schema = {"type": "object", "properties": fields}
        params = {"message": arguments["message"], "requestedSchema": schema}
        send(jsonrpc="2.0", id=f"q{request_id}", method="elicitation/create", params=params)
        while f"q{request_id}" not in answers:
            time.sleep(0.01)
        text = json.dumps(answers[f"q{request_id}"])
    return send(id=request_id, result={"content": [{"type": "text", "text": text}]})


def flood():
    while True:
        send(method="notifications/tools/list_changed")
        send(method="notifications/prompts/list_changed")
        with lock:
            print("noise\n" * 1000, end="", flush=True)
        print("noise\n" * 100, end="", file=sys.stderr, flush=True)


children = []
if "children" in FAULTS:
    children = [
        subprocess.Popen([sys.executable, "-c", STUBBORN], start_new_session=alone)
        for alone in ((False, True) if "daemon" in FAULTS else (False,))
    ]
if "stubborn" in FAULTS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "banner" in FAULTS:
    print("Weather server {v1} ready")
if "glued" in FAULTS:
    print("Loading {", end="")
if "crash" in FAULTS:
    sys.exit("API_KEY is not set")
if "slow" in FAULTS:
    time.sleep(1)
if "flood" in FAULTS:
    threading.Thread(target=flood, daemon=True).start()
while "HOLD" in os.environ and Path(os.environ["HOLD"]).exists():
    time.sleep(0.02)

for line in sys.stdin:
    request = json.loads(line)
    record(request)
    method, params = request.get("method"), request.get("params", {})
    if "mute" in FAULTS or "id" not in request:
        continue
    if method is None:
        answers[request["id"]] = request.get("result", request.get("error"))
    elif method == "initialize":
        version = os.environ.get("REVISION", "2024-11-05")
        info = {"name": "old", "version": "1"}
        hello = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
        if file := os.environ.get("INSTRUCTIONS"):
            hello["instructions"] = Path(file).read_text(encoding="utf-8")
        if "library" in FAULTS:
            hello["capabilities"] |= {"prompts": {}, "resources": {}}
        send(id=request["id"], result=hello)
    elif method.endswith("list") and Path(os.environ.get("HOLD_LISTS", "no such file")).exists():
        continue
    elif method == "resources/read":
        contents = [{"uri": params["uri"], "text": json.dumps(params.get("_meta"))}]
        send(id=request["id"], result={"contents": contents})
    elif method == "tools/list":
        # Two pages, and the cursor between them is the empty string.
        page = {"tools": definitions()[:2], "nextCursor": ""}
        send(id=request["id"], result={"tools": definitions()[2:]} if "cursor" in params else page)
    elif method == "tools/call":
        work = (request["id"], params["name"], params.get("arguments"))
        threading.Thread(target=call, args=work, daemon=True).start()
    elif "fragile" in FAULTS:
        raise KeyError(method)
    elif "silent" not in FAULTS:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})

if "stubborn" in FAULTS:
    time.sleep(60)
