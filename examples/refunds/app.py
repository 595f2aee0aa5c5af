"""A shop's support desk: many customers at once, and large refunds that wait for a manager across restarts."""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse

import hame

STATE = Path(os.environ.get("REFUNDS_STATE", "refunds-state"))
MOST_WITHOUT_A_MANAGER = 50
MANAGERS = {"manager"}


class Shop:
    """The application's own data. Tools reach it through `ctx.deps`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self.query("create table if not exists refunds (key primary key, customer, item, dollars)")

    def query(self, statement: str, *values: object) -> list[tuple[object, ...]]:
        with closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(statement, values).fetchall()


@hame.tool(risk="read")
def past_refunds(ctx: hame.Context[Shop]) -> list[tuple[object, ...]]:
    """This customer's refunds so far, as item and dollars."""
    return ctx.deps.query("select item, dollars from refunds where customer = ?", ctx.context["customer"])


@hame.tool(risk="irreversible")
def refund(ctx: hame.Context[Shop], item: str, dollars: float) -> str:
    """Pays this customer back for an item."""
    if dollars <= 0:
        raise hame.ToolError("a refund must be above zero")
    # The customer comes from the session, so no prompt can send money to someone else.
    key, customer = f"{ctx.session}/{ctx.call}", ctx.context["customer"]
    ctx.deps.query("insert or ignore into refunds values (?, ?, ?, ?)", key, customer, item, dollars)
    return f"refunded ${dollars:.2f} for {item}"


def large_refunds_ask(ctx: hame.Context[Shop], call: hame.ToolCall) -> hame.Verdict:
    if call.tool != "refund":
        return hame.allow()
    # Earlier refunds count, or a large one could be had in small pieces.
    ((paid,),) = ctx.deps.query("select total(dollars) from refunds where customer = ?", ctx.context["customer"])
    if paid + call.arguments["dollars"] > MOST_WITHOUT_A_MANAGER:
        return hame.ask(f"this customer's refunds would pass ${MOST_WITHOUT_A_MANAGER}")
    return hame.allow()


agent = hame.Agent(
    model=os.environ.get("REFUNDS_MODEL", "mistral-large-4"),
    instructions="You are the support desk of a shop. Refund what is broken.",
    harness=hame.Harness(tools=[past_refunds, refund], permissions=hame.Permissions(allow=["refund"])),
    permission_policy=large_refunds_ask,
    store=hame.Store(STATE / "sessions"),
)
shop = Shop(STATE / "shop.db")


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    agent.check()
    yield


app = FastAPI(lifespan=lifespan)


def user(x_user: Annotated[str, Header(pattern=r"^[a-z0-9]{1,40}$")]) -> str:
    """Stands in for your own sign-in. A real service must not believe a header."""
    return x_user


def manager(name: Annotated[str, Depends(user)]) -> str:
    if name not in MANAGERS:
        raise HTTPException(403, "only a manager decides refunds")
    return name


@dataclass
class Said:
    text: str


@dataclass
class Answer:
    status: str
    text: str


@dataclass
class Waiting:
    session: str
    customer: str
    call: hame.PendingCall


@dataclass
class Decision:
    approve: bool
    reason: str = ""


@app.post("/messages")
async def say(said: Said, customer: Annotated[str, Depends(user)]) -> Answer:
    async with await agent.create_session(f"chat-{customer}", context={"customer": customer}, deps=shop) as session:
        result = await session.run(said.text)
    return Answer(result.stop_reason, result.text)


@app.get("/approvals", dependencies=[Depends(manager)])
async def approvals() -> list[Waiting]:
    waiting = []
    for info in await agent.sessions("waiting"):
        async with await agent.open_session(info.id) as session:
            waiting += [Waiting(info.id, info.context["customer"], call) for call in await session.pending()]
    return waiting


@app.post("/approvals/{session_id}/{call}")
async def decide(session_id: str, call: str, decision: Decision, by: Annotated[str, Depends(manager)]) -> Answer:
    async with await agent.open_session(session_id, deps=shop) as session:
        if decision.approve:
            result = await session.approve(call, by=by)
        else:
            result = await session.deny(call, by=by, reason=decision.reason)
    return Answer(result.stop_reason, result.text)


@app.exception_handler(hame.Error)
async def explain(_: Request, error: hame.Error) -> JSONResponse:
    codes = {hame.ConfigError: 422, hame.SessionNotFound: 404, hame.SessionBusy: 409, hame.Refused: 409}
    if type(error) not in codes:
        # What a provider or the store said is for the log, and not for a customer.
        raise error
    return JSONResponse({"detail": str(error)}, codes[type(error)])
