"""How well tools are found by search, and what that saves.

    python benchmarks/catalogue.py mcp-tools.jsonl [--misses tuning]

Each line of the file holds a `server` and one MCP `tool` definition. The queries are model-labelled
and each has one right tool, which it does not name. Their tools are the first and second 130 of the
file, shuffled with seed 1. Both sets were written before any tuning: tune on `tuning` alone.
"""

import argparse
import csv
import itertools
import json
import statistics
import time
from collections import Counter
from pathlib import Path

import msgspec

from rienda import Agent, Tool, schema_tool
from rienda.catalogue.search import Index
from rienda.core.messages import ToolSpec
from rienda.testing import ScriptedModel

QUERIES = Path(__file__).with_name("catalogue_queries")
SETS = ("tuning", "held_out")


def read_tools(path: Path) -> dict[tuple[str, str], Tool]:
    """By server and name. A name that two servers use gets the server's in front."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    uses = Counter(row["tool"]["name"] for row in rows)
    tools = {}
    for row in rows:
        server, tool = row["server"], row["tool"]
        name = tool["name"] if uses[tool["name"]] == 1 else f"{server}_{tool['name']}"
        about = tool.get("description") or ""
        tools[server, tool["name"]] = schema_tool(name, about, tool["inputSchema"], lambda _: "")
    return tools


def read_queries(name: str) -> list[dict[str, str]]:
    with (QUERIES / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def report_recall(tools: dict[tuple[str, str], Tool], misses: str | None, search: str) -> None:
    index = Index([tool.spec for tool in tools.values()], (), search == "meaning")
    for name in SETS:
        queries, first, top = read_queries(name), 0, 0
        for row in queries:
            wanted = tools[row["server"], row["tool"]].name
            found = [each.name for each in index.search(row["query"], 5)]
            first += wanted in found[:1]
            top += wanted in found
            if name == misses and wanted not in found:
                print(f"  {row['query']!r} wants {wanted}, got {', '.join(found)}")
        count = len(queries)
        print(
            f"{search}, {name}: top-5 {top}/{count} ({top / count:.1%}), top-1 {first / count:.1%}"
        )


def size(instructions: str, specs: list[ToolSpec]) -> int:
    described = [(spec.name, spec.description, spec.parameters) for spec in specs]
    return len(msgspec.json.encode([instructions, described]))


def report_size(tools: list[Tool]) -> None:
    model = ScriptedModel("Hello.")
    Agent(model, tools=tools, journal=":memory:").run_sync("Hello")
    sent = size(model.requests[0].instructions, list(model.requests[0].tools))
    whole = size("", [tool.spec for tool in tools])
    print(
        f"first request: {sent:,} bytes of instructions and tools, against {whole:,} for all "
        f"{len(tools)}: {whole / sent:.0f}x smaller"
    )


def report_time(tools: list[Tool]) -> None:
    queries = [row["query"] for row in read_queries("tuning")]
    for count in (len(tools), 1000, 10_000):
        specs = [
            msgspec.structs.replace(tool.spec, name=f"{tool.name}_{number}")
            for number, tool in zip(range(count), itertools.cycle(tools))
        ]
        start = time.process_time()
        index = Index(specs, ())
        built, searches = time.process_time() - start, []
        for query in queries:
            start = time.process_time()
            index.search(query)
            searches.append(time.process_time() - start)
        print(
            f"{count:,} tools: index {built * 1000:.0f} ms, "
            f"median search {statistics.median(searches) * 1000:.1f} ms of CPU"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the search of a large catalogue.")
    parser.add_argument("tools", type=Path, help="the file of tool definitions")
    parser.add_argument("--misses", choices=SETS, help="list the queries of that set that miss")
    arguments = parser.parse_args()
    tools = read_tools(arguments.tools)
    for search in ("words", "meaning"):
        began = time.process_time()
        report_recall(tools, arguments.misses, search)
        print(f"{search}: {time.process_time() - began:.1f} s of CPU for the index and all queries")
    report_size([*tools.values()])
    report_time([*tools.values()])


if __name__ == "__main__":
    main()
