"""`hame.serve`: the API and AG-UI, with the program's own tools and a scripted model."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
from scenes import agent_of, call, eventually, free_port, holder

import hame

TOKEN = "token-for-tests-0123456789"


@asynccontextmanager
async def served(agent, **settings):
    port = free_port()
    serving = asyncio.create_task(hame.serve(agent, port=port, token=TOKEN, **settings))
    headers = {"authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client:
        client.serving = serving
        while not serving.done():
            with suppress(httpx.ConnectError):
                await client.get("/health")
                break
            await asyncio.sleep(0.02)
        try:
            yield client
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving


def events_in(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


async def turn(client, verb, session="s", headers=None, **body):
    """The events of the turn that this request sets going."""
    answer = await client.post(f"/sessions/{session}/{verb}", json=body, headers=headers)
    assert answer.status_code == 202, answer.text
    return events_in(await client.get(f"/sessions/{session}/events", params={"after": answer.json()["after"] or 0}))


def deployer():
    deployed = []

    @hame.tool(risk="irreversible")
    def deploy(to: str) -> str:
        deployed.append(to)
        return "deployed"

    return deploy, deployed


async def test_a_call_waits_until_a_client_approves_or_denies_it():
    deploy, deployed = deployer()
    async with served(agent_of(call("deploy", to="a"), call("deploy", to="b"), tools=[deploy])) as client:
        await client.post("/sessions", json={"id": "s"})
        [first] = (await turn(client, "prompt", text="go"))[-1]["pending"]
        waiting = (await client.get("/sessions", params={"status": "waiting"})).json()["sessions"]
        assert [each["id"] for each in waiting] == ["s"] and deployed == []
        [second] = (await turn(client, "approve", call=first["call"], by="the manager"))[-1]["pending"]
        assert (await client.post("/sessions/s/approve", json={"call": first["call"]})).status_code == 409
        assert (await turn(client, "deny", call=second["call"], reason="not today"))[-1]["answer"] == "Done."
        items = (await client.get("/sessions/s")).json()["items"]
        assert [item["decision"]["approved"] for item in items if item["type"] == "call"] == [True, False]
        assert deployed == ["a"]
        assert (await client.post("/sessions/s/rewind")).json()["turns"] == 0
        assert (await client.delete("/sessions/s")).status_code == 204
        assert (await client.get("/sessions/s")).status_code == 404


async def test_one_key_runs_once_however_its_prompts_come():
    agent = agent_of("First.", "Second.")
    async with served(agent) as client:
        await client.post("/sessions", json={"id": "s"})

        def send(key):
            return client.post("/sessions/s/prompt", json={"text": "go"}, headers={"idempotency-key": key})

        assert {answer.status_code for answer in await asyncio.gather(*map(send, "aaaaaaaa"))} == {202}
        await client.get("/sessions/s/events")
        await turn(client, "prompt", text="again", headers={"idempotency-key": "b"})
        assert (await send("a")).json() == {"after": None} and len(agent.model.requests) == 2
        other = await send("b")
        assert other.status_code == 409 and "another prompt with this key" in other.json()["error"]["message"]


async def test_a_reader_rejoins_where_it_left_and_the_turn_goes_on_without_it():
    hold, began, free = holder()
    agent = agent_of(call("hold"), tools=[hold])
    async with served(agent) as client:
        await client.post("/sessions", json={"id": "s"})
        await client.post("/sessions/s/prompt", json={"text": "go"})
        async with client.stream("GET", "/sessions/s/events") as stream:
            async for line in stream.aiter_lines():
                if line.startswith("id:"):
                    last = line[3:].strip()
                    break
        await began.wait()
        assert (await client.post("/sessions/s/steer", json={"text": "and quickly"})).status_code == 204
        free.set()
        rest = events_in(await client.get("/sessions/s/events", headers={"last-event-id": last}))
        positions = [event["seq"] for event in rest if "seq" in event]
        assert positions == list(range(int(last) + 1, positions[-1] + 1)) and rest[-1]["status"] == "completed"
        assert "and quickly" in repr(agent.model.requests[-1].messages)


async def test_an_id_that_no_url_can_hold_is_refused():
    async with served(agent_of()) as client:
        for name, status in [(".", 400), ("..", 400), ("...", 201)]:
            assert (await client.post("/sessions", json={"id": name})).status_code == status


async def test_it_is_closed_to_whoever_has_no_token_or_comes_from_elsewhere():
    async with served(agent_of(), public_hosts=["agent.example"]) as client:
        for path, methods in (await client.get("/openapi.json")).json()["paths"].items():
            for method in methods.keys() - {"parameters"}:
                answer = await client.request(method, path.replace("{id}", "s"), headers={"authorization": "Bearer no"})
                assert answer.status_code == (200 if path == "/health" else 401), path
        for headers, status in [
            ({"host": "other.example"}, 403),
            ({"origin": "http://other.example"}, 403),
            ({"origin": "null"}, 403),
            ({"host": "agent.example", "origin": "https://agent.example"}, 200),
        ]:
            assert (await client.get("/sessions", headers=headers)).status_code == status, headers
        for body in [{"workspace": "/"}, {"model": "other"}, {"id": ""}, ["s"]]:
            assert (await client.post("/sessions", json=body)).status_code == 400, body


async def test_a_turn_past_the_limit_is_refused_and_a_drain_lets_the_running_one_finish(tmp_path):
    hold, began, free = holder()
    agent = agent_of(call("hold"), tools=[hold], store=hame.Store(tmp_path / "store"))
    async with served(agent, max_turns=1) as client:
        for name in "st":
            await client.post("/sessions", json={"id": name})
        await client.post("/sessions/s/prompt", json={"text": "go"})
        await began.wait()
        assert (await client.post("/sessions/t/prompt", json={"text": "go"})).status_code == 429
        client.serving.cancel()
        while (await client.get("/health")).status_code == 200:
            await asyncio.sleep(0.02)
        assert (await client.post("/sessions/t/prompt", json={"text": "go"})).status_code == 503
        free.set()
        await asyncio.wait([client.serving])
    assert {each.id: each.status for each in await agent.sessions()} == {"s": "completed", "t": "new"}


async def test_an_ag_ui_approval_is_an_interrupt_and_a_repeated_answer_acts_once():
    deploy, deployed = deployer()
    async with served(agent_of(call("deploy", to="a"), tools=[deploy])) as client:
        run = {"threadId": "s", "runId": "1", "messages": [{"id": "m", "role": "user", "content": "go"}]}
        [interrupt] = events_in(await client.post("/ag-ui", json=run))[-1]["outcome"]["interrupts"]
        run["resume"] = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
        events = events_in(await client.post("/ag-ui", json=run))
        assert [event["type"] for event in events if "TOOL" in event["type"]] == ["TOOL_CALL_RESULT"]
        assert "".join(event.get("delta", "") for event in events) == "Done."
        await client.post("/ag-ui", json=run)
        assert deployed == ["a"]


async def test_durable_sessions_are_served_alike(cluster):
    deploy, deployed = deployer()
    agent = agent_of(call("deploy", to="a"), tools=[deploy], name="served")
    cluster = await hame.durable.Cluster.connect()
    worker = asyncio.create_task(cluster.serve(agent, drain_seconds=1))
    async with served(agent, cluster=cluster) as client:
        await client.post("/sessions", json={"id": "served"})
        key = {"idempotency-key": "a"}
        [pending] = (await turn(client, "prompt", "served", key, text="go"))[-1]["pending"]
        assert (await turn(client, "approve", "served", call=pending["call"]))[-1]["answer"] == "Done."
        assert (await client.post("/sessions/served/prompt", json={"text": "go"}, headers=key)).json()["after"] is None
    worker.cancel()
    await asyncio.wait([worker])
    assert deployed == ["a"]


@pytest.mark.parametrize("wrong", [{"token": "short"}, {"port": 70_000}, {"listen": "everywhere"}, {"max_turns": 0}])
async def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(hame.ConfigError, match="|".join([*wrong, "turns"])):
        await hame.serve(agent_of(), **{"port": 0, **wrong})


def test_with_no_token_it_prints_a_link_and_sigterm_ends_it_well(start):
    process = start(source="import hame; hame.run_sync(hame.serve(hame.Agent(hame.ScriptedModel([])), port=0))")
    address, token = process.stderr.readline().split()[-1].split("#token=")
    assert httpx.get(f"{address}sessions", headers={"authorization": f"Bearer {token}"}).json() == {"sessions": []}
    process.send_signal(signal.SIGTERM)
    eventually(lambda: process.poll() is not None)
    assert process.returncode == 0
