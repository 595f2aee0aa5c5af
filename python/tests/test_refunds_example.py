"""The FastAPI example, under uvicorn."""

import concurrent.futures
import json
import socket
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


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_customers_are_kept_apart_and_a_large_refund_waits_across_a_crash(server, start, listener):
    def serve():
        options = ["--app-dir", EXAMPLE, "--fd", str(listener.fileno()), "--log-level", "warning"]
        return start("-m", "uvicorn", "app:app", *options, pass_fds=[listener.fileno()], stderr=None)

    def ask(user, path, body=None):
        url, headers = f"http://127.0.0.1:{listener.getsockname()[1]}{path}", {"Content-Type": "application/json"}
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers | {"X-User": user})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=90) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            refusal.close()
            return refusal.code

    def claim(number):
        refund = {"item": f"item {number}", "dollars": 80 if number < 2 else 10}
        return ask(f"c{number}", "/messages", {"text": json.dumps(refund)})["status"]

    server.script, first = desk, serve()
    with concurrent.futures.ThreadPoolExecutor(40) as pool:
        assert list(pool.map(claim, range(40))) == ["waiting"] * 2 + ["completed"] * 38
    first.kill()
    first.wait()
    serve()

    waiting = {
        it["customer"]: f"/approvals/{it['session']}/{it['call']['call']}" for it in ask("manager", "/approvals")
    }
    assert set(waiting) == {"c0", "c1"}
    assert (ask("c0", waiting["c0"], {"approve": True}), ask("c0", "/messages", {"text": "list"})) == (403, 409)
    assert ask("manager", waiting["c0"], {"approve": True})["text"] == "refunded $80.00 for item 0"
    assert ask("manager", waiting["c0"], {"approve": True}) == 409
    assert "worn out" in ask("manager", waiting["c1"], {"approve": False, "reason": "worn out"})["text"]
    paid = [json.loads(ask(f"c{number}", "/messages", {"text": "list"})["text"]) for number in range(3)]
    assert paid == [[["item 0", 80]], [], [["item 2", 10]]]
