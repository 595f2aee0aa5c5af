"""A shop's support desk: many customers on many hosts, and large refunds that wait for a manager across restarts."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import psycopg
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse

import hame

DATABASE = os.environ["REFUNDS_DATABASE"]
MOST_WITHOUT_A_MANAGER = 50
MANAGERS = {"manager"}


def query(statement: str, *values: object) -> list[tuple[Any, ...]]:
    with psycopg.connect(DATABASE) as database:
        cursor = database.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []


@dataclass
class Account:
    """One customer's part of the shop's own data. Tools reach it through `ctx.deps`."""

    customer: str | None

    def refunds(self) -> list[tuple[str, float]]:
        return query("select item, dollars from refunds where customer = %s", self.customer)

    def refund(self, key: str, item: str, dollars: float) -> None:
        query("insert into refunds values (%s, %s, %s, %s) on conflict do nothing", key, self.customer, item, dollars)


@hame.tool(risk="read")
def past_refunds(ctx: hame.Context[Account]) -> list[tuple[str, float]]:
    """This customer's refunds so far, as item and dollars."""
    return ctx.deps.refunds()


@hame.tool(risk="irreversible")
def refund(ctx: hame.Context[Account], item: str, dollars: float) -> str:
    """Pays this customer back for an item."""
    if dollars <= 0:
        raise hame.ToolError("a refund must be above zero")
    ctx.deps.refund(f"{ctx.session}/{ctx.call}", item, dollars)
    return f"refunded ${dollars:.2f} for {item}"


def large_refunds_ask(ctx: hame.Context[Account], call: hame.ToolCall) -> hame.Verdict:
    if call.tool != "refund":
        return hame.allow()
    # Earlier refunds count, or a large one could be had in small pieces.
    paid = sum(dollars for _, dollars in ctx.deps.refunds())
    if paid + call.arguments["dollars"] > MOST_WITHOUT_A_MANAGER:
        return hame.ask(f"this customer's refunds would pass ${MOST_WITHOUT_A_MANAGER}")
    return hame.allow()


store = hame.Store(DATABASE)
agent = hame.Agent(
    model=os.environ.get("REFUNDS_MODEL", "mistral-medium-3-5"),
    instructions="You are the support desk of a shop. Refund what is broken.",
    harness=hame.Harness(tools=[past_refunds, refund], permissions=hame.Permissions(allow=["refund"])),
    permission_policy=large_refunds_ask,
    # The account comes from the session's owner, so no prompt can send money to someone else.
    deps_factory=lambda ctx: Account(ctx.owner),
    limits=hame.Limits(approval_seconds=3 * 24 * 3600),
    store=store,
)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    agent.check()
    # The lock is for hosts that start together.
    table = "refunds (key text primary key, customer text not null, item text, dollars float)"
    query(f"select pg_advisory_xact_lock(1); create table if not exists {table}")
    yield


app = FastAPI(lifespan=lifespan)


def user(x_user: Annotated[str, Header(pattern=r"^[a-z0-9]{1,40}$")]) -> str:
    """Stands in for your own sign-in. A real service must not believe a header."""
    return x_user


User = Annotated[str, Depends(user)]


def manager(name: User) -> str:
    if name not in MANAGERS:
        raise HTTPException(403, "only a manager decides refunds")
    return name


def chat_of(customer: str) -> str:
    """Each customer has one chat, so two of their refunds are never judged at the same time."""
    return f"chat-{customer}"


@dataclass
class Said:
    text: str


@dataclass
class Waiting:
    session: str
    customer: str | None
    call: hame.PendingCall


@dataclass
class Decision:
    approve: bool
    reason: str = ""


@app.post("/messages", status_code=202)
async def say(said: Said, customer: User) -> None:
    """Begins a turn, which goes on whatever becomes of the customer's tab."""
    async with await agent.create_session(chat_of(customer), owner=customer) as session:
        await session.start(said.text)


@app.get("/events")
async def events(customer: User, last_event_id: Annotated[int | None, Header(ge=0)] = None) -> StreamingResponse:
    """Server-sent events: the latest turn from its start, or from where a reader that reconnects left off."""
    session = await agent.open_session(chat_of(customer), owner=customer)

    async def stream() -> AsyncIterator[str]:
        async with session:
            async for event in session.events(after=last_event_id):
                # A customer sees the conversation, and not what a tool, the provider or the store said.
                if event.type in ("text", "reply", "retracted", "retry", "approval_needed", "finished"):
                    fields = event.to_dict()
                    shown = {key: fields[key] for key in ("type", "text", "status", "answer") if key in fields}
                    position = f"id: {fields['seq']}\n" if "seq" in fields else ""
                    yield f"{position}data: {json.dumps(shown)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


@app.post("/stop")
async def stop(customer: User) -> bool:
    """The Stop button. It reaches the turn on whichever host that runs, and a refund that has begun is finished."""
    async with await agent.open_session(chat_of(customer), owner=customer) as session:
        return await session.cancel()


@app.delete("/me")
async def forget(customer: User) -> int:
    """Erases the customer's conversations. The shop's own books stay."""
    return await store.delete(owner=customer)


@app.get("/approvals", dependencies=[Depends(manager)])
async def approvals(after: Annotated[str | None, Query()] = None) -> list[Waiting]:
    waiting = []
    for info in await agent.sessions("waiting", limit=50, after=after):
        async with await agent.open_session(info.id) as session:
            waiting += [Waiting(info.id, info.owner, call) for call in await session.pending()]
    return waiting


@app.post("/approvals/{session_id}/{call}", status_code=202)
async def decide(session_id: str, call: str, decision: Decision, by: Annotated[str, Depends(manager)]) -> None:
    async with await agent.open_session(session_id) as session:
        run = session.approve(call, by=by) if decision.approve else session.deny(call, by=by, reason=decision.reason)
        await run.start()


@app.exception_handler(hame.Error)
async def explain(_: Request, error: hame.Error) -> JSONResponse:
    codes = {hame.ConfigError: 422, hame.SessionNotFound: 404, hame.SessionBusy: 409, hame.Refused: 409}
    if type(error) not in codes:
        # What a provider or the store said is for the log, and not for a customer.
        raise error
    return JSONResponse({"detail": str(error)}, codes[type(error)])
