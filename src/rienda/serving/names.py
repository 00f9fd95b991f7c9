"""The names under which a gateway offers its servers' tools.

Caps, and the rule that no call runs twice, know a tool by its name. So a name, once a host has seen
it, is kept in the journal: it never changes or passes to another server's tool because of which
servers happen to be up.
"""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from rienda.catalogue.toolbox import RESERVED
from rienda.journal import Journal
from rienda.journal.records import Records
from rienda.journal.store import Taken
from rienda.mcp.catalogue import legal_name
from rienda.serving.library import READERS

ByServer = dict[str, dict[str, str]]
"""By server, and then by the name that a tool would have alone, the name that it is given."""


class _Kept(msgspec.Struct, frozen=True):
    servers: ByServer


def assign(kept: ByServer, offered: Mapping[str, Sequence[str]]) -> ByServer:
    """Add a name for each tool that has none. `offered` has every server, whether or not it is up.

    A new tool has its own name if no other wants that, and else its server's is put before it.
    """
    taken = {*RESERVED, *READERS.values()}
    names: ByServer = {server: {} for server in offered}
    for server, given in names.items():
        for tool, name in kept.get(server, {}).items():
            if name not in taken:  # It may be, if servers of two config files have been joined.
                given[tool] = name
                taken.add(name)
    new = [(s, tool) for s, tools in offered.items() for tool in tools if tool not in names[s]]
    uses = Counter(tool for _, tool in new)
    for server, tool in sorted(new, key=lambda each: uses[each[1]] == 1):
        name = tool if uses[tool] == 1 and tool not in taken else legal_name(f"{server}__{tool}")
        while name in taken:
            name = legal_name(f"{server}.{name}", distinct=True)
        names[server][tool] = name
        taken.add(name)
    return names


def load(journal: Journal, gateway: str) -> ByServer:
    kept = Records(journal).get(f"tools/{gateway}", _Kept)
    return kept.servers if kept else {}


def keep(journal: Journal, gateway: str, offered: Mapping[str, Sequence[str]]) -> ByServer:
    """Assign names for good, in agreement with the other processes of this gateway."""
    records, record = Records(journal), f"tools/{gateway}"
    while True:
        if (old := records.get(record, _Kept)) is None:
            with contextlib.suppress(Taken):
                records.add(record, _Kept({}))
            continue
        new = _Kept(old.servers | assign(old.servers, offered))
        if new == old or records.swap(record, old, new):
            return new.servers
