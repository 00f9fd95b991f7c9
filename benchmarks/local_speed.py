"""One bank question, a call and an answer, on rienda's embedded model and on two peers.

    python benchmarks/local_speed.py warm --peers PYTHON    # against a transformers loop
    python benchmarks/local_speed.py cold                   # against stock llama.cpp

PYTHON is an interpreter that has torch and transformers. Every contender gets the same model, the
same prompt, the same threads and a process of its own, and must find the right figure.

`warm` times the question with the model loaded, and rienda's prefix in memory. `cold` times whole
processes: `rienda run demo:bank`, with its MCP server, its journal and its prefix on disk, against
the same llama.cpp build with its default settings and the tool's result handed to it.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

QUESTION = "What is the monthly payment on 150,000 € over 25 years at 3.1%?"
FIGURE = "719.14"


def play(job, generate):
    """The two replies, where `generate` continues a text."""
    started = time.perf_counter()
    call = generate(job["prompt"])
    assert "mortgage_payment" in call, call
    answer = generate(job["prompt"] + call + job["result"])
    return {"seconds": time.perf_counter() - started, "answer": answer}


def transformers_loop(job):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(job["threads"])
    tokenizer = AutoTokenizer.from_pretrained(job["repository"])
    model = AutoModelForCausalLM.from_pretrained(job["repository"], dtype=job["dtype"])

    def generate(text, limit=100):
        inputs = tokenizer(text, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=limit, do_sample=False)[0]
        return tokenizer.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True)

    generate("Hello", 1)
    return play(job, generate)


def stock_llama_cpp(job):
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = job["gguf"]
    params.api_keys = [os.urandom(16).hex()]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = job["threads"]
    server = xllamacpp.Server(params)

    def generate(text):
        answer = server.handle_completions({"prompt": text, "max_tokens": 100, "temperature": 0})
        return answer["choices"][0]["text"]

    return play(job, generate)


def rienda_warm(job):
    from rienda.demos.bank import agent

    agent.run_sync("Good morning")
    started = time.perf_counter()
    answer = agent.run_sync(QUESTION).output
    return {"seconds": time.perf_counter() - started, "answer": answer}


def prepare():
    """Run the question once, which caches the prefix, and write down what the model was shown."""
    from rienda.models.local import weights
    from rienda.models.local.process import default_threads

    shown = json.loads(measure([sys.executable, __file__, "prompts", "--job", "{}"])[0])
    result = shown[1][shown[1].rindex("</tool_call>") :].removeprefix("</tool_call>")
    files = {"repository": weights.DEFAULT, "gguf": str(weights.locate(weights.DEFAULT))}
    return {"prompt": shown[0], "result": result, "threads": default_threads(), **files}


def prompts(job):
    from rienda.demos.bank import agent
    from rienda.models.local.prompt import Prompter

    render, shown = Prompter.render, []

    def recording(*arguments):
        parts = render(*arguments)
        shown.append("".join(parts))
        return parts

    Prompter.render = recording
    agent.run_sync(QUESTION)
    return [each for each in shown if QUESTION in each]


def measure(command):
    """A process's output, its seconds, and the most memory that it and its children held."""
    import psutil

    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        journal = {"RIENDA_JOURNAL": str(Path(folder, "journal.db")), "RIENDA_MODEL": "local"}
        started, peak = time.perf_counter(), 0
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=os.environ | journal)
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
                time.sleep(0.1)
        assert process.returncode == 0, err.read_text("utf-8")
        return out.read_text("utf-8"), time.perf_counter() - started, peak / 1e9


def contend(label, python, role, job):
    output, whole, memory = measure([python, __file__, role, "--job", json.dumps(job)])
    found = json.loads(output.splitlines()[-1])
    return show(label, found["answer"], whole if role == "stock" else found["seconds"], memory)


def show(label, answer, seconds, memory):
    assert FIGURE in answer, answer
    print(f"{label:28} {seconds:6.1f} s {memory:5.1f} GB  {answer.strip()}", flush=True)
    return seconds, memory


def main():
    roles = {
        "transformers": transformers_loop,
        "stock": stock_llama_cpp,
        "rienda": rienda_warm,
        "prompts": prompts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["warm", "cold", *roles], metavar="warm|cold")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.what in roles:
        print(json.dumps(roles[options.what](options.job)))
        return
    job = prepare()
    if options.what == "warm":
        ours = contend("rienda", sys.executable, "rienda", job)
        peers = {
            f"transformers, {dtype}": (options.peers, "transformers", job | {"dtype": dtype})
            for dtype in ("float32", "bfloat16")
        }
    else:
        ours = show(
            "rienda", *measure([sys.executable, "-m", "rienda", "run", "demo:bank", QUESTION])
        )
        peers = {"stock llama.cpp": (sys.executable, "stock", job)}
    for label, peer in peers.items():
        seconds, memory = contend(label, *peer)
        print(
            f"  rienda is {seconds / ours[0]:.1f}x faster, in {ours[1] / memory:.2f} of the memory"
        )


if __name__ == "__main__":
    main()
