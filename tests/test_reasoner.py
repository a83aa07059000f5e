"""The default reasoner on each kind of instruction."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import ROOT
from hypothesis import example, given
from hypothesis import strategies as st

import afford_lib as al
from afford_lib.errors import InputError
from afford_lib.reasoning import vocabulary
from afford_lib.training import plans
from afford_lib.training.corpus import Corpus, Example, graded, read_corpus
from afford_lib.training.fitting import fit
from afford_lib.training.recipes import make_recipe

real = pytest.mark.real


def tools(plan):
    return [name for name in plan.objects if name not in plan.targets]


@real
@pytest.mark.parametrize(
    ("instruction", "accepted"),
    [
        ("What can I use to water my plants?", {"watering can", "hose"}),
        ("How can I make a copy of my passport?", {"photocopier", "scanner", "printer"}),
        ("Where can the baby play?", {"crib", "playpen", "rug"}),
        ("there is a fire in the kitchen", {"fire extinguisher", "fire blanket"}),
        ("slice an orange", {"knife"}),
    ],
)
def test_an_unnamed_tool_or_place(model, instruction, accepted):
    assert accepted & set(tools(model.plan(instruction))[:3])


@real
@pytest.mark.parametrize(
    ("instruction", "name", "parts"),
    [
        ("cut with the knife", "knife", {"blade"}),
        ("hand me the knife safely", "knife", {"handle"}),
        ("pass me the scissors", "scissors", {"handle", "handles"}),
        ("Which part of the axe splits the log?", "axe", {"blade", "head"}),
        ("Which part of the pen touches the paper?", "pen", {"tip", "nib"}),
        ("get into the cabinet", "cabinet", {"handle"}),
        ("get the fridge open", "refrigerator", {"handle"}),
        ("What do you steer a bicycle with?", "bicycle", {"handlebar", "handlebars"}),
        ("press the trigger of the nail gun", "nail gun", {"trigger"}),
        ("play the theremin", "theremin", {None}),
    ],
)
def test_a_named_object_and_its_part(model, instruction, name, parts):
    plan = model.plan(instruction)
    assert tools(plan) == [name] and plan.sub_actions[0].part in parts


@real
@pytest.mark.parametrize(
    ("instruction", "refused", "stand_ins"),
    [
        ("heat my food without using the microwave", "microwave", {"stove", "oven"}),
        ("I want to sit, but not on the couch", "sofa", {"chair"}),
        ("a fruit other than a banana", "banana", {"apple", "orange"}),
        ("shield my eyes, but not with the goggles", "goggles", {"sunglasses", "glasses"}),
        ("something to drink from, not a glass", "drinking glass", {"cup", "mug"}),
        ("don't touch the knife", "knife", set()),
    ],
)
def test_refusals(model, instruction, refused, stand_ins):
    plan = model.plan(instruction)
    assert plan.refused == (refused,)
    assert not any(name.split()[-1] == refused.split()[-1] for name in plan.objects)
    assert stand_ins & set(plan.objects) if stand_ins else not plan.objects


@real
@pytest.mark.parametrize(
    ("instruction", "unlit"),
    [
        ("I need to light the candles, but not with a match", "matches"),
        ("There are no clean glasses, what can I drink from?", "drinking glass"),
    ],
)
def test_a_refusal_holds_in_the_singular_and_the_plural(model, instruction, unlit):
    plan = model.plan(instruction)
    assert plan.objects and unlit not in plan.objects


@real
@pytest.mark.parametrize(
    ("instruction", "pronoun"),
    [
        ("Get my things ready for the beach", "things"),
        ("Before I bang my head on that gaping kitchen cabinet again, sort it out.", "it"),
    ],
)
def test_a_pronoun_is_no_object(model, instruction, pronoun):
    plan = model.plan(instruction)
    assert pronoun in plan.trace["words"]["thing"] and pronoun not in plan.objects


@real
@pytest.mark.parametrize(
    ("instruction", "needed"),
    [
        ("make a sandwich", {"bread", "knife"}),
        ("lay the table", {"plate", "fork", "knife"}),
        ("build a chair from planks and nails", {"saw", "plank", "hammer", "nail"}),
    ],
)
def test_several_needs_together(model, instruction, needed):
    plan = model.plan(instruction)
    assert needed <= set(plan.objects) and len(plan.needs) >= len(needed)
    assert not {"sandwich", "chair"} & set(plan.objects)


@real
@pytest.mark.parametrize("name", ["piano", "guitar"])
def test_a_named_tool_has_no_alternatives(model, name):
    assert model.plan(f"play the {name}").needs[0] == (name,)


@real
def test_a_job_that_is_unlike_the_known_tasks_borrows_none(model):
    objects = model.plan("Boil some water, would you?").objects
    assert "kettle" in objects and "potato" not in objects


@real
@pytest.mark.parametrize(
    ("instruction", "needed", "unneeded"),
    [
        ("slice an orange", "knife", {"apple", "pear"}),
        ("dice a carrot", "knife", {"onion"}),
        ("give me a hand with a barbecue for these burgers", "grill", set()),
        ("the hall floor needs a good wash", "bucket", set()),
    ],
)
def test_a_borrowed_task_loses_only_its_replaced_subject(model, instruction, needed, unneeded):
    objects = model.plan(instruction).objects
    assert needed in objects and unneeded.isdisjoint(objects)


@real
def test_a_plain_wish_has_many_alternatives(model):
    assert {"chair", "sofa", "stool", "bench"} <= {*model.plan("I want to sit down").needs[0]}


@real
@pytest.mark.parametrize(
    ("state", "name", "rank"),
    [("sleepy", "bed", 3), ("bored", "book", 3), ("cold", "heater", 3), ("cold", "blanket", 5)],
)
def test_a_bare_state_is_a_wish(model, state, name, rank):
    assert name in model.plan(f"I am {state}").objects[:rank]


@real
def test_what_is_to_be_put_somewhere_stays_unlit(model):
    objects = model.plan("Where should I put the bananas?").objects
    assert objects and "banana" not in objects


@real
def test_a_place_needs_no_tools(model):
    assert len(model.plan("Where should I plant these seeds?").needs) == 1


@real
@pytest.mark.parametrize(
    ("instruction", "name", "which"),
    [
        ("sit on the leftmost chair", "chair", "leftmost"),
        ("the cup next to the laptop", "cup", "near laptop"),
        ("the red mug", "mug", "red"),
        ("point at the tallest man", "man", "tallest"),
        ("give me the red mug, not the blue mug", "mug", "red"),
    ],
)
def test_one_instance(model, instruction, name, which):
    assert [(s.object, s.which) for s in model.plan(instruction).sub_actions] == [(name, which)]


@real
def test_a_colour_belongs_to_its_own_noun(model):
    steps = model.plan("hand me the red cup and the knife").sub_actions
    assert [(step.object, step.which) for step in steps] == [("cup", "red"), ("knife", None)]
    assert not model.plan("hand me the knife, not by the blade").refused


@real
@pytest.mark.parametrize("instruction", ["Tengo sed", "sdkjf wpeoir", "我渴了"])
def test_what_is_not_understood_is_no_guess(model, instruction):
    assert model.plan(instruction) == al.Plan(())


@real
def test_k_and_predicates_bind_it(model):
    plan = model.with_settings(k=2, predicates=["sit_on", "hold"]).plan("I want to sit down")
    assert len(plan.objects) == 2 and {step.action for step in plan.sub_actions} == {"sit_on"}


WORDS = "the of by with and or no not which part knife cup's handle cut hold red left near x , ."


@real
@given(st.lists(st.sampled_from(WORDS.split()), max_size=12).map(" ".join) | st.text())
@example("hold the " + "x" * 900)
@example("knife and " * 95)
def test_any_words_give_a_plan_that_survives_its_text(model, words):
    plan = model.plan(f"a {words}")
    assert {step.object for step in plan.sub_actions} == set(plan.objects)
    assert al.Plan.parse(plan.to_text()) == plan


def test_the_corpus_is_broad_and_names_only_the_vocabulary(tmp_path):
    (tmp_path / "conceptnet.csv").write_text("relation,thing,text\nUsedFor,knife,stab someone\n")
    (tmp_path / "atomic.csv").write_text("thing,use\nchain,lock up a shed\n")
    corpus = read_corpus(ROOT / "data/corpus", tmp_path)
    names = {entry.name for entry in vocabulary.entries()}
    answers = {
        name for example in corpus.examples if example.kind != "task" for name in example.answers
    }
    assert answers == names and len(names) > 600 and len(vocabulary.tasks()) > 200
    assert {name for task in vocabulary.tasks() for need in task.needs for name in need} <= names
    assert [e.phrase for e in corpus.examples if e.kind == "uses"] == ["lock up a shed"]


def test_a_better_grade_is_worth_more():
    worths = graded("sofa, bed > chair > rug")
    assert worths["sofa"] == worths["bed"] > worths["chair"] > worths["rug"] > 0
    with pytest.raises(InputError, match="a > b > c > d"):
        graded("a > b > c > d")


def test_marked_words():
    marked = Example("[cut](act) a [b c](tool).", "use", "named")
    assert marked.text == "cut a b c." and "".join(r[0] for r in marked.roles) == "aaaooottto"


@real
def test_threads_that_share_the_adapters_read_alike(model):
    sentences, adapters = model.reasoner.read.sentences, model.reasoner.read.network.adapters

    @torch.no_grad()
    def read(states):
        return sentences.adapted(states, adapters)

    texts = [f"bring me {count} cups" + ", please" * count for count in range(8)]
    given = [sentences.tokens([text]).states for text in texts]  # its cache has no lock
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(read, given))
    torch.testing.assert_close(together, [read(states) for states in given])


@real
@pytest.mark.parametrize("adapters", [True, False])
def test_a_reader_learns_its_corpus(model, tmp_path, monkeypatch, adapters):
    """The answers are ones that no pretrained encoder would give."""
    wishes = {"I am sleepy": "hammer", "I feel tired": "hammer", "I am thirsty": "ladder > saw"}
    wishes = {text: graded(written) for text, written in wishes.items()}
    blade = ("knife", vocabulary.find("knife").uses[0])
    examples = [Example(text, "wish", "wish", names, shape=text) for text, names in wishes.items()]
    examples.append(Example("[use](act) the [knife](tool)", "use", "named", {"knife": 1}, blade))
    recipe = make_recipe(
        "reasoner", adapters=adapters, epochs=1, batch_size=4, reduced=3, validation_share=0
    )
    unrounded, pack = [], plans.Reader.pack
    monkeypatch.setattr(plans.Reader, "pack", lambda r: (unrounded.append(r.phrases), pack(r)))
    fit(plans.build(Corpus(30 * examples, wishes, {"cut": blade}), recipe), recipe, tmp_path)
    trained = model.with_settings(reasoner=tmp_path / "weights.safetensors")
    assert [trained.plan(text).objects[0] for text in wishes] == ["hammer", "hammer", "ladder"]
    assert [step.part for step in trained.plan("use the knife").sub_actions] == ["blade"]
    assert trained.plan("I am thirsty").objects[:2] == ["ladder", "saw"]
    network, sentences = trained.reasoner.read.network, trained.reasoner.read.sentences
    states = sentences.adapted(sentences.tokens(list(wishes)).states, network.adapters)
    torch.testing.assert_close(unrounded[0], network.keys(states)[0], atol=0.02, rtol=0)
    learnt = [bool(adapter[-1].weight.any()) for adapter in trained.reasoner.read.network.adapters]
    assert learnt == [True] * 6 * adapters
