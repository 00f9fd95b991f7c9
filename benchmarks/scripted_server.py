"""A scripted, stateless model server on loopback. It prints its base URL.

A request that holds `STEPS=<n>` is answered with `add(a=k, b=1)` for k from 0 to n - 1, and then
with `done <n>`. k is the number of `RESULT:` markers in the request, which is never parsed, so a
client that drops or repeats history does not reach the right answer.
"""

import argparse
import asyncio
import contextlib
import json
import re
import subprocess
import sys

import dialects

STEPS = re.compile(rb"STEPS=(\d+)")
FINAL_ANSWER_TOOL = re.compile(rb'"name": ?"final_answer"')
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def answer(path, body):
    """The reply's content type and bytes."""
    dialect = next(each for mark, each in dialects.BY_PATH.items() if mark in path)
    done, tokens = body.count(b"RESULT:"), len(body) // 4
    if done < int(STEPS.search(body)[1]):
        whole, events = dialect({"a": done, "b": 1}, None, tokens, done)
    elif FINAL_ANSWER_TOOL.search(body):  # smolagents answers through a tool.
        whole, events = dialect({"answer": f"done {done}"}, None, tokens, done, "final_answer")
    else:
        whole, events = dialect(None, f"done {done}", tokens, done)
    if b"alt=sse" not in path and b'"stream":true' not in body:
        return b"application/json", json.dumps(whole).encode()
    lines = [each if isinstance(each, str) else json.dumps(each) for each in events]
    if dialect is dialects.ollama:
        return b"application/x-ndjson", "".join(f"{line}\n" for line in lines).encode()
    return b"text/event-stream", "".join(f"data: {line}\n\n" for line in lines).encode()


async def serve(latency):
    async def connection(reader, writer):
        gone = (asyncio.IncompleteReadError, ConnectionError)
        with contextlib.suppress(*gone), contextlib.closing(writer):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(CONTENT_LENGTH.search(head)[1]))
                if latency:
                    await asyncio.sleep(latency)
                kind, reply = answer(head.split(b" ", 2)[1], body)
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n"
                    b"content-length: %d\r\n\r\n%b" % (kind, len(reply), reply)
                )
                await writer.drain()

    server = await asyncio.start_server(connection, "127.0.0.1", 0, backlog=8192, limit=1 << 20)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


@contextlib.contextmanager
def running(latency=0.0):
    """Start the server in a process of its own, and give its base URL."""
    command = [sys.executable, __file__, f"--latency={latency}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0, help="seconds before each reply")
    asyncio.run(serve(parser.parse_args().latency))
