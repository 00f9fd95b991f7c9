"""What the routes of the API and of the pages take in common."""

from typing import Annotated

from fastapi import Depends, Query, Request

from rienda.console.operations import Operations
from rienda.console.tokens import Token


async def _operations(request: Request) -> Operations:
    operations: Operations = request.app.state.operations
    return operations


async def _token(request: Request) -> Token:
    token: Token = request.scope["rienda.token"]
    return token


Ops = Annotated[Operations, Depends(_operations)]
Who = Annotated[Token, Depends(_token)]
LARGEST = 2**53
Cursor = Annotated[int | None, Query(ge=0, le=LARGEST, description="The last page's `next`.")]
Words = Annotated[str | None, Query(max_length=300, pattern=r"^[^\x00]*$")]
