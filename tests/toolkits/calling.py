import json

from rienda.background import block_on
from rienda.tools import Context
from rienda.tools.results import as_returned


def call(tool, **arguments):
    """What the model would read, decoded."""

    async def invoke():
        return await tool.invoke(tool.parse(arguments)[0], Context(None, "run", "call", "key"))

    return json.loads(as_returned(block_on(invoke())).text)
