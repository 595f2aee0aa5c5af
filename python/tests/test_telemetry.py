"""Logs and traces, as a program that uses the package gets them."""

import http.server
import os
import subprocess
import sys
import threading

import pytest

TURN = "import hame; run = lambda: hame.Agent(hame.ScriptedModel('private-text')).run_sync('private-text')\n"


@pytest.fixture
def collector():
    """A server that keeps each request's body, and answers with its `status`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(server.status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.status = [], 200
        server.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def python(code, **variables):
    ran = subprocess.run(
        [sys.executable, "-c", TURN + code], env=os.environ | variables, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return ran


def test_nothing_is_logged_unless_it_is_asked_for():
    assert python("run()").stderr == ""
    logged = python("run()", HAME_LOG="debug").stderr
    assert "turn stopped" in logged and "chat " in logged and "private-text" not in logged


def test_a_turn_is_inside_the_callers_span(collector):
    pytest.importorskip("opentelemetry.trace")
    trace, span = "ab" * 16, "cd" * 8
    code = f"""
from opentelemetry import trace
caller = trace.SpanContext(0x{trace}, 0x{span}, is_remote=False, trace_flags=trace.TraceFlags(1))
with trace.use_span(trace.NonRecordingSpan(caller)):
    run()
"""
    python(code, **collector.variables)
    sent = b"".join(collector.bodies)
    assert (sent.count(bytes.fromhex(trace)), sent.count(bytes.fromhex(span))) == (2, 1)


def test_the_child_of_a_fork_sends_its_own_spans(collector):
    python("import os\nrun()\nif os.fork():\n    os.wait()\nelse:\n    run()", **collector.variables)
    assert b"".join(collector.bodies).count(b"invoke_agent hame") == 2


def test_a_collector_that_refuses_is_mentioned(collector):
    collector.status = 401
    assert "401" in python("run()", **collector.variables).stderr
