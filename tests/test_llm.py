import json
import time
import traceback

import pytest
from conftest import COFFEE, ROOT

import afford_lib as al
from afford_lib.experiments.execution import execute
from afford_lib.reasoning.replies import parse_actions, parse_objects
from afford_lib.settings import AGD20K_ACTIONS
from afford_lib.storage.cache import cache_folder

OBJECTS = "1. Chair: good beside a table.\n2. Blanket and Pillows - for the floor"
ACTIONS = "1. Sit on the chair (seat).\n2. Hold the blanket and pillows."


def says(text, finish="stop"):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": finish,
    }
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    return 200, {"model": "scripted-1", "choices": [choice], "usage": usage}


@pytest.fixture
def scripted(serve):
    """A model whose server gives these replies in turn, repeating the last; and its requests."""

    def start(*replies, **settings):
        requests = []

        def respond(handler):
            body = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
            requests.append(body | {"key": handler.headers["Authorization"]})
            reply = replies[min(len(requests), len(replies)) - 1]
            reply(handler) if callable(reply) else handler.answer(*reply)

        url = serve(respond) + "/v1"
        return al.WorldAfford(al.Settings(llm="scripted", llm_base_url=url, **settings)), requests

    return start


def test_two_prompts_make_a_plan_that_replays(scripted):
    model, requests = scripted(says(OBJECTS), says(ACTIONS), (500, {}))
    plan = model.plan("I am {k} tired.")
    assert plan.needs == (("chair", "blanket"), ("chair", "pillows"))
    assert list(map(str, plan.sub_actions)) == [
        "sit_on chair (seat)",
        "hold blanket",
        "hold pillows",
    ]
    first, second = (request["messages"][-1]["content"] for request in requests)
    assert first == "What are the 3 most common objects that can be used if I am {k} tired?"
    assert "[chair, blanket, pillows]" in second and "sit on" in second
    trace = al.studies.reasoning_trace(model.plan("I am {k} tired."))
    assert len(requests) == 2 and trace["replayed"].all() and trace["prompt_tokens"].sum() == 22


def hang(handler):
    time.sleep(3)


def trickle(handler):
    handler.answer(200, b" ", length=999)
    for _ in range(40):
        time.sleep(0.1)
        handler.wfile.write(b" ")


@pytest.mark.parametrize(
    ("reply", "cause", "calls"),
    [
        ((401, {"error": {"message": "bad key"}}), "HTTP 401. Check .AFFORD_LLM_API_KEY", 1),
        ((429, {}), "HTTP 429", 3),
        ((500, {}), "HTTP 500", 3),
        (hang, "No reply within 1 s", 1),
        (trickle, "No reply within 1 s", 1),
        (says(""), "empty", 1),
        (says(None), "empty", 1),
        (says("1. Cha", "length"), "cut off", 1),
        (says("I am sorry, I cannot help with that."), "names no objects", 1),
        ((200, {"hello": 1}), "not a chat completion", 1),
        ((200, b"<html>"), "not a chat completion", 1),
    ],
)
def test_a_failure_is_named_and_never_cached(scripted, monkeypatch, reply, cause, calls):
    monkeypatch.setattr("afford_lib.reasoning.chat._RETRY_PAUSES", (0, 0))
    model, requests = scripted(reply, llm_timeout=1 if callable(reply) else 30)
    with pytest.raises(al.LLMError, match=cause):
        model.plan("I am tired")
    assert len(requests) == calls and not list(cache_folder().rglob("*.json"))


def test_passing_faults_and_refused_parameters_are_overcome(scripted):
    refusals = [
        (400, {"error": {"message": "Use max_completion_tokens instead of max_tokens"}}),
        (422, {"detail": "temperature does not support 0"}),
    ]
    model, requests = scripted((429, {}), *refusals, says(OBJECTS), says(ACTIONS))
    assert model.plan("I am tired").objects[0] == "chair"
    assert requests[3].keys() - {"response_format"} == {
        "model",
        "messages",
        "max_completion_tokens",
        "key",
    }


def test_a_verb_outside_the_list(scripted):
    model, _ = scripted(says(OBJECTS), says(ACTIONS), predicates=["hold"])
    assert {step.action for step in model.plan("I am tired").sub_actions} == {"hold"}
    with pytest.raises(al.LLMError, match="no verb from the predicate list"):
        model.with_settings(predicates=["juggle"]).plan("I am tired")


def test_keys_go_only_where_they_belong(scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone")
    monkeypatch.setenv("AFFORD_LLM_API_KEY", "for-this" + "-server")
    model, requests = scripted(
        says(OBJECTS + " for-this-server"), (401, {"error": "for-this-server"})
    )
    with pytest.raises(al.LLMError) as caught:
        model.plan("I am tired")
    assert {request["key"] for request in requests} == {"Bearer for-this-server"}
    (stored,) = cache_folder().rglob("*.json")
    shown = "".join(traceback.format_exception(caught.value))
    assert "for-this-server" not in stored.read_text() + shown


def test_without_a_key_nothing_is_sent():
    with pytest.raises(al.LLMError, match="OPENAI_API_KEY is not set"):
        al.WorldAfford(al.Settings(llm="any-model")).plan("I am tired")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            "Sure! Here:\n1. **Knife**: sharp.\n   - Or a saw\n2. An apple slicer (handy)",
            "knife|apple slicer",
        ),
        (
            "The three most common objects are a knife, a peeler, and a can opener.",
            "knife|peeler|can opener",
        ),
        ("Chair…, Hammock…, Blanket and Pillows…", "chair|hammock|blanket+pillows"),
        ('```json\n{"objects": [{"name": "Cup", "why": "a tap"}, "mug"]}\n```', "cup|mug"),
        ('["cup", "mug", "jug", "pot"]', "cup|mug|jug"),
        ("<think>1. spoon</think>- Sofa or bed to rest on", "sofa|bed"),
        ("1. Trash can 2. Bag", "trash can|bag"),
        ("1. Watering can or hose\n2. 3D printer can help", "watering can|hose|3d printer"),
        ("1. Trash can (with a lid)\n2. Oil can - drips", "trash can|oil can"),
        ("**Objects:**\n1. Cup\n2. Bottle\n\n**Notes:**\n- be careful", "cup|bottle"),
        ("- Cup\n\nAvoid these:\n- Knife", "cup"),
        ("Maybe:\n1. spoon\n2. fork\n</think>\n1. Cup", "cup"),
        ("## Ideas\n### Cup\n- holds tea\n### 2. Bottle\nIt has a cap.", "cup|bottle"),
        ("**Cup**\nGood for tea, or coffee.\n\n**Chef’s knife**:\n- sharp", "cup|chef's knife"),
    ],
)
def test_the_filter_keeps_only_names(reply, expected):
    assert "|".join("+".join(option) for option in parse_objects(reply, 3)) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("1. **Knife**: hold, cut with", ["hold knife", "cut_with knife"]),
        ("Hold the knife to cut the apple.", ["hold knife"]),
        ("Use the knife to cut.", ["cut knife"]),
        ("Hold the knife. You shouldn't throw the apple.", ["hold knife"]),
        (
            "1. Take the knife from the shelf\n2. Look at the apple\n3. Hold the apple",
            ["hold apple"],
        ),
        ("1. Do not throw the knife.\n2. Hold the apple, but never cut the apple.", ["hold apple"]),
        (
            '[{"action": "cut_with", "object": "knife", "part": "blade"}]',
            ["cut_with knife (blade)"],
        ),
        ('{"knife": "hold", "apple": "peel"}', ["hold knife", "peel apple"]),
        ('{"knife": ["hold"], "apple": ["peel"]}', ["hold knife", "peel apple"]),
        ("wash the apples…, pick up the knife…", ["wash apple", "pick_up knife"]),
    ],
)
def test_sub_actions_from_json_or_prose(reply, expected):
    assert list(map(str, parse_actions(reply, AGD20K_ACTIONS, ["knife", "apple"]))) == expected


def test_committed_replies_name_their_model():
    replies = [json.loads(path.read_text()) for path in (ROOT / "data/replies").glob("*.json")]
    assert replies and all("SmolLM2" in reply["model"] for reply in replies)


@pytest.mark.real
def test_the_prompt_notebook_scores_each_variant_of_a_live_model(scripted, tmp_path):
    model, requests = scripted(says("1. Cup: hold the cup"))
    server = {"llm": "scripted", "llm_base_url": model.settings.llm_base_url}
    manifest = str(ROOT / "data/corpus/check-tune.csv")
    parameters = server | {"manifest": manifest, "asked": 2, "limit": 2}
    execute(ROOT / "notebooks/02_arcot_prompts.ipynb", tmp_path / "out.ipynb", parameters, tmp_path)
    assert "chain, other prompt 1" in (tmp_path / "out.ipynb").read_text()
    assert any(r["messages"][-1]["content"].startswith("List 3 things") for r in requests)


def test_a_key_in_the_address_is_sent_and_never_kept(serve):
    paths = []
    url = (
        serve(lambda h: paths.append(h.path) or h.answer(*says("1. Cup: hold"))) + "/v1?k=abc123def"
    )
    plan = al.WorldAfford(al.Settings(llm="m", llm_base_url=url)).plan("drink")
    stored = "".join(path.read_text() for path in cache_folder().rglob("*.json"))
    assert (
        paths[0] == "/v1/chat/completions?k=abc123def" and "abc123" not in f"{stored}{plan.trace}"
    )


def test_a_whole_plan_as_json(scripted):
    cup = {"object": "Cup", "action": "pick_up", "part": "handle", "which": "near laptop"}
    needs = [
        [cup, {"object": "glass"}],
        [{"object": "tea", "only_acted_on": True, "usefulness": 0.5}],
    ]
    reply = "```json\n" + json.dumps({"needs": needs, "refused": ["glass"]}) + "\n```"
    model, requests = scripted((400, {"error": "unsupported"}), says(reply), says('{"needs": []}'))
    assert model.plan("x").to_text().splitlines() == [
        "pick up: cup: handle: which=near laptop: usefulness=1.0",
        "use: tea: usefulness=0.5: target=yes",
        ": glass: refused=yes",
    ]
    assert ["response_format" in request for request in requests] == [True, False]
    assert model.plan("qwpo") == al.Plan(())


def test_any_verb_is_taken_unless_predicates_bind(scripted):
    model, _ = scripted(says("1. Stove"), says("1. Turn off the stove (knob)"))
    assert list(map(str, model.plan("fire").sub_actions)) == ["turn off stove (knob)"]


def test_it_waits_as_long_as_it_is_asked_to(scripted, monkeypatch):
    waits = []
    monkeypatch.setattr("afford_lib.reasoning.chat.time.sleep", waits.append)
    model, _ = scripted(
        *[lambda h: h.answer(429, {}, **{"Retry-After": 6})] * 3, says('{"needs": []}')
    )
    model.plan("x")
    assert waits == [6, 6, 6]
    with pytest.raises(al.LLMError, match="wait of 600 s"):
        scripted(lambda h: h.answer(429, {}, **{"Retry-After": 600}))[0].plan("x")


def test_openais_account_headers_reach_no_other_server(scripted, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    seen = []
    scripted(lambda h: seen.append(str(h.headers)) or h.answer(*says('{"needs": []}')))[0].plan("x")
    assert "Bearer none" in seen[0] and "private" not in seen[0]


def test_the_photo_is_sent_only_on_request_and_never_stored(scripted):
    model, requests = scripted(says('{"needs": []}'), llm_options={"reasoning_effort": "low"})
    seeing = model.with_settings(llm_sees_photo=True)
    for asked, photo in ((model, COFFEE), (seeing, COFFEE), (seeing, COFFEE.with_name("cat.jpg"))):
        assert asked.predict(photo, "x").status == "not understood"
    assert ["data:image" in json.dumps(request) for request in requests] == [False, True, True]
    assert requests[0]["reasoning_effort"] == "low"
    assert all("data:image" not in path.read_text() for path in cache_folder().rglob("*.json"))


def test_an_unusable_reply_is_counted_and_asked_for_again(scripted, scenes):
    model, requests = scripted(says("", "length"), says('{"needs": []}'))
    model, two = (
        model.with_stages(grounder=lambda *_: [], localizer=lambda *_: 0),
        al.load_dataset(scenes)[:2],
    )
    with pytest.warns(UserWarning, match="unusable for 1 of 2"):
        assert al.evaluate(model, two)["failed"].tolist() == [1, 0]
    assert "failed" not in al.evaluate(model, two) and len(requests) == 3


def test_the_papers_model_is_never_called_nor_replaced(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "would-be-charged")
    monkeypatch.setattr("afford_lib.reasoning.chat.Chat._send", lambda *_: pytest.fail("it called"))
    with pytest.raises(al.LLMError, match="shut down.*llm='MODEL'"):
        al.WorldAfford(al.Settings.paper(ROOT / "tests/files/format1/run")).plan("I am tired")


def test_a_need_may_come_as_one_bare_choice(scripted):
    model, _ = scripted(says('{"needs": [{"object": "mop"}, [{"object": "bucket"}]]}'))
    assert model.with_settings(prompting="plan").plan("mop up").needs == (("mop",), ("bucket",))


def test_an_unusable_reply_replays_only_on_request(scripted):
    model, requests = scripted(says('{"needs": 7}'))
    for replay_only, asked in ((False, 1), (True, 1), (False, 2)):
        with pytest.raises(al.LLMError, match="(?s)malformed.*It replied"):
            model.with_settings(prompting="plan", llm_replay_only=replay_only).plan("mop up")
        assert len(requests) == asked
