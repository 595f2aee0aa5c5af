"""Models of one's own, fallbacks, keys and typed failures."""

import pytest

import hame


class Plays(hame.Model):
    """Gives or raises each of its steps in turn."""

    def __init__(self, *steps):
        self.steps = list(steps)
        self.requests = []

    async def reply(self, request):
        self.requests.append(request)
        step = self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        return step


def test_a_model_of_ones_own_calls_tools_and_is_retried_by_its_errors_kind():
    @hame.tool(risk="read")
    def add(a: int, b: int) -> int:
        return a + b

    busy = hame.ModelError("slow down", "busy", usage=hame.Usage(5, 0))
    model = Plays(hame.Reply.call("add", a=1, b=2), busy, hame.Reply("Thr", cut=True), "Three.")
    result = hame.Agent(model, harness=hame.Harness(tools=[add]), max_output_tokens=9).run_sync("go")
    assert (result.text, result.usage.input_tokens) == ("Three.", 5)
    request = model.requests[1]
    assert (request.tools[0]["name"], request.messages[-1].text, request.max_output_tokens) == ("add", "3", 9)


def test_its_pieces_are_streamed_in_order_even_if_it_is_not_async():
    class Streams(hame.Model):
        def reply(self, request):
            for piece in "abc":
                request.stream_text(piece)
            return "abc"

    async def pieces():
        return [event.text async for event in hame.Agent(Streams()).run("go") if isinstance(event, hame.events.Text)]

    assert "".join(hame.run_sync(pieces())) == "abc"


def test_a_failure_has_its_kind_status_usage_and_cause():
    refusal = hame.ModelError("no", "bad_key", status=401, usage=hame.Usage(1_000_000, 0))
    with pytest.raises(hame.TurnFailed) as failed:
        hame.Agent(Plays(refusal), price=hame.Price(input=2, output=2)).run_sync("go")
    error = failed.value
    assert (error.kind, error.status, error.usage.input_tokens, error.cost_usd) == ("bad_key", 401, 1_000_000, 2.0)

    with pytest.raises(hame.TurnFailed) as failed:
        hame.Agent(Plays(KeyError("oops"))).run_sync("go")
    assert isinstance(failed.value.__cause__, KeyError)


def test_a_fallback_and_a_subagent_have_their_own_models():
    scout = hame.Subagent("scout", "Finds.", model=hame.ScriptedModel(["Found."]))
    spare = Plays(hame.Reply.call("scout", task="Find."), "Done.")
    fallback = [hame.ModelSpec(spare, temperature=0.5)]
    agent = hame.Agent(Plays(hame.ModelError("no")), fallback=fallback, subagents=[scout])
    assert agent.run_sync("go").text == "Done."
    assert (spare.requests[1].messages[-1].text, spare.requests[1].temperature) == ("Found.", 0.5)


def test_a_key_by_value_or_function_and_the_extra_body_reach_the_provider(server, monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY")

    async def renewed():
        return "from-a-function"

    for api_key in ("by-value-0123", renewed):
        agent = hame.Agent("mistral-large-4", api_key=api_key, extra_body={"top_k": 7, "prompt_cache_key": None})
        assert agent.run_sync("go").cost_usd > 0
        assert server.requests[-1]["top_k"] == 7 and "prompt_cache_key" not in server.requests[-1]
    with pytest.raises(hame.TurnFailed, match="ZeroDivisionError") as failed:
        hame.Agent("mistral-large-4", api_key=lambda: 1 / 0).run_sync("go")
    assert failed.value.kind == "bad_key"


def test_a_prompt_takes_texts_images_and_files(folder):
    png = b"\x89PNG\r\n\x1a\n....IEND...."
    (folder / "notes.txt").write_text("a note")
    model = hame.ScriptedModel(["Seen."])
    hame.Agent(model).run_sync(["Look.", hame.Image(png), hame.File("a.pdf", b"%PDF-1.7"), folder / "notes.txt"])
    (message,) = model.requests[0].messages
    assert (message.role, message.text) == ("user", 'Look.\n\n<file name="notes.txt">\na note\n</file>')
    assert (message.images, message.files) == ((hame.Image(png),), (hame.File("a.pdf", b"%PDF-1.7"),))

    for part, cause in [
        (folder / "absent", "cannot attach"),
        (hame.File("a.zip", b"PK\3\4\0\0\0\0"), "a.zip"),
        (7, "int"),
    ]:
        with pytest.raises(hame.ConfigError, match=cause):
            hame.Agent(model).run_sync(["Look.", part])
