"""The FastAPI example, under uvicorn and on Postgres."""

import concurrent.futures
import json
import socket
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/refunds"


def desk(request):
    """A model that refunds what it is asked to, and repeats each result as its answer."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return ("past_refunds", {}) if last["content"] == "list" else ("refund", json.loads(last["content"]))


class Host:
    def __init__(self, start):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            options = ["--app-dir", EXAMPLE, "--fd", str(listener.fileno()), "--log-level", "warning"]
            self.process = start("-m", "uvicorn", "app:app", *options, pass_fds=[listener.fileno()], stderr=None)

    def open(self, user, route, body=None, **headers):
        method, path = route.split()
        headers |= {"Content-Type": "application/json", "X-User": user}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=90)

    def ask(self, user, route, body=None):
        """The answer, or the status of a refusal."""
        try:
            with self.open(user, route, body) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            refusal.close()
            return refusal.code

    def last_event(self, user):
        with self.open(user, "GET /events") as stream:
            return json.loads(stream.read().rpartition(b"data: ")[2])

    def say(self, user, text):
        return self.ask(user, "POST /messages", {"text": text}) or self.last_event(user)


@pytest.fixture
def hosts(server, database, start, monkeypatch):
    monkeypatch.setenv("REFUNDS_DATABASE", database)
    return Host(start), Host(start)


def test_customers_are_kept_apart_and_another_host_decides_a_large_refund(server, hosts):
    first, second = hosts

    def claim(number):
        refund = {"item": f"item {number}", "dollars": 80 if number < 2 else 10}
        return first.say(f"c{number}", json.dumps(refund))["status"]

    server.script = desk
    with concurrent.futures.ThreadPoolExecutor(40) as pool:
        assert list(pool.map(claim, range(40))) == ["waiting"] * 2 + ["completed"] * 38
    first.process.kill()

    listed = second.ask("manager", "GET /approvals")
    waiting = {it["customer"]: f"POST /approvals/{it['session']}/{it['call']['call']}" for it in listed}
    assert set(waiting) == {"c0", "c1"}
    assert (second.ask("c0", waiting["c0"], {"approve": True}), second.say("c0", "list")) == (403, 409)
    assert second.ask("manager", waiting["c0"], {"approve": True}) is None
    assert second.last_event("c0")["answer"] == "refunded $80.00 for item 0"
    assert second.ask("manager", waiting["c0"], {"approve": True}) == 409
    second.ask("manager", waiting["c1"], {"approve": False, "reason": "worn out"})
    assert "worn out" in second.last_event("c1")["answer"]
    paid = [json.loads(second.say(f"c{number}", "list")["answer"]) for number in range(3)]
    assert paid == [[["item 0", 80]], [], [["item 2", 10]]]
    assert (second.ask("c2", "DELETE /me"), second.ask("c2", "GET /events")) == (1, 404)


def test_a_turn_outlives_a_closed_tab_and_stops_from_another_host(server, hosts):
    first, second = hosts
    may_answer = threading.Event()
    server.script = lambda _: may_answer.wait(90) and "Hello."

    for customer in ("stays", "stops"):
        first.ask(customer, "POST /messages", {"text": "Hi."})
        first.open(customer, "GET /events").close()
    assert second.ask("stops", "POST /stop") is True
    may_answer.set()
    assert [second.last_event(customer)["status"] for customer in ("stays", "stops")] == ["completed", "cancelled"]
