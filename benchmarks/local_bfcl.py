"""Errors on a seeded sample of BFCL: rienda's prompting against the model card's plain format.

    pip install --no-deps --target .tools/bfcl bfcl-eval==2026.3.23
    PYTHONPATH=.tools/bfcl python benchmarks/local_bfcl.py --log .tools/bfcl.jsonl

Both use the default model's weights and engine, and decode greedily. The data and the checker are
those of the Berkeley Function Calling Leaderboard. A run takes about 40 minutes on two cores, and
continues from its log if it is interrupted.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import bfcl_eval
from huggingface_hub import hf_hub_download

from rienda.background import on_shared_loop
from rienda.core.messages import ToolSpec, User
from rienda.models import Request, model
from rienda.models.local.engine import engine_for
from rienda.models.local.facts import facts_of
from rienda.models.local.template import Template, function
from rienda.models.local.weights import DEFAULT, locate

SEED, EACH = 10, 20
CATEGORIES = ("simple_python", "multiple", "irrelevance")
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
DATA = Path(bfcl_eval.__file__).parent / "data"


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def split():
    """The sample that is measured, and the other cases, which alone may be tuned on."""
    sample, rest = [], []
    for category in CATEGORIES:
        name = f"BFCL_v4_{category}.json"
        answers = [] if category == "irrelevance" else rows(DATA / "possible_answer" / name)
        truth = {row["id"]: row["ground_truth"] for row in answers}
        cases = [r | {"category": category, "truth": truth.get(r["id"])} for r in rows(DATA / name)]
        random.Random(SEED).shuffle(cases)
        sample += cases[:EACH]
        rest += cases[EACH:]
    return sample, rest


def standard(schema):
    """BFCL's schemas name Python's types."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else standard(value)
        for key, value in schema.items()
    }


def request_for(case):
    tools = [
        ToolSpec(f["name"], f["description"], standard(f["parameters"])) for f in case["function"]
    ]
    return Request("", [User(case["question"][0][-1]["content"])], tools, max_tokens=200)


def right(case, calls):
    # The checker's table of models imports every provider's SDK, only to ask about dots in names.
    table = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
    sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(MODEL_CONFIG_MAPPING=table)
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    if case["category"] == "irrelevance":
        return not calls
    given = (case["function"], calls, case["truth"], Language.PYTHON, case["category"], "local")
    return ast_checker(*given)["valid"]


async def with_rienda(request, threads):
    reply = await model("local", threads=threads).reply(request)
    return [{call.name: json.loads(call.arguments)} for call in reply.calls]


async def with_plain(request, threads):
    """The system prompt and the parsing that the model card gives."""
    card = Path(hf_hub_download(DEFAULT, "README.md")).read_text("utf-8")
    tools = json.dumps([function(t.name, t.description, t.parameters) for t in request.tools])
    system = re.search(r'Template\("""(.*?)"""\)', card, re.S)[1].replace("{{ tools }}", tools)
    turns = [("system", system), ("user", request.messages[0].text)]
    facts = facts_of(locate(DEFAULT))
    engine, text = engine_for(facts, threads), b""
    async with engine.turn(facts.window):
        prompt = Template(facts).render([{"role": r, "content": c} for r, c in turns])
        tokens = await engine.tokenize([prompt])
        for _ in range(request.max_tokens):
            best = (await engine.top(tokens, 1))[0]
            if best.id == facts.eos_id:
                break
            tokens, text = [*tokens, best.id], text + best.piece
    try:
        found = json.loads(re.search(rb"<tool_call>(.*?)</tool_call>", text, re.S)[1])
        return [{call["name"]: dict(call["arguments"])} for call in found]
    except TypeError, ValueError, KeyError:
        return []


def wilson(count, total, z=1.96):
    middle = count + z * z / 2
    half = z * (count * (total - count) / total + z * z / 4) ** 0.5
    return (middle - half) / (total + z * z), (middle + half) / (total + z * z)


def report(cases, wrong):
    for arm, errors in wrong.items():
        low, high = wilson(sum(errors), len(errors))
        kinds = ", ".join(
            f"{kind} {sum(e for e, c in zip(errors, cases, strict=True) if c['category'] == kind)}"
            for kind in CATEGORIES
        )
        print(
            f"{arm}: {sum(errors)} errors of {len(errors)} (95%: {low:.0%} to {high:.0%}); {kinds}"
        )
    if len(wrong) == 2:
        pairs, draw = list(zip(*wrong.values(), strict=True)), random.Random(SEED).choices
        draws = (draw(pairs, k=len(pairs)) for _ in range(10_000))
        ratios = [sum(b for _, b in d) / max(1, sum(a for a, _ in d)) for d in draws]
        low, *_, high = statistics.quantiles(ratios, n=40)
        ratio = sum(wrong["rienda"]) / sum(wrong["plain"])
        print(f"rienda / plain: {ratio:.2f} (95% paired bootstrap: {low:.2f} to {high:.2f})")


async def main():
    arms = {"plain": with_plain, "rienda": with_rienda}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--only", choices=arms)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    options.log.touch()
    done = {(row["arm"], row["id"]): row["calls"] for row in rows(options.log)}
    cases, wrong = split()[0], {}
    for arm in [options.only] if options.only else arms:
        for case in cases:
            if (arm, case["id"]) not in done:
                calls = await on_shared_loop(arms[arm](request_for(case), options.threads))
                done[arm, case["id"]] = calls
                with options.log.open("a", encoding="utf-8") as log:
                    print(json.dumps({"arm": arm, "id": case["id"], "calls": calls}), file=log)
        wrong[arm] = [not right(case, done[arm, case["id"]]) for case in cases]
    report(cases, wrong)


if __name__ == "__main__":
    asyncio.run(main())
