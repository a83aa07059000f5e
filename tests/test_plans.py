import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import afford_lib as al

WORDS = st.sampled_from(["cup", "jug", "a: b", 'x|"y', "target=yes", "é\nz", "\\"]) | st.text(
    min_size=1, max_size=6
).map(lambda text: f"a{text}b")


@st.composite
def plans(draw):
    needs = draw(st.lists(st.lists(WORDS, min_size=1, max_size=3), max_size=3))
    if not needs:
        return al.Plan(())
    names = st.sampled_from([name for need in needs for name in need])
    step = st.builds(
        al.SubAction, WORDS, names, st.none() | WORDS, st.none() | st.text(), st.none() | WORDS
    )
    usefulness = st.dictionaries(names, st.floats(0, 1))
    return al.Plan(
        draw(st.lists(step)),
        needs,
        draw(st.lists(names)),
        draw(usefulness),
        draw(st.lists(st.just("no: |"))),
    )


@settings(max_examples=200)
@given(plans())
def test_a_plan_survives_its_text_and_its_dict(plan):
    assert al.Plan.parse(plan.to_text()) == plan == al.Plan(**plan.to_dict())


def test_the_first_releases_text():
    text = "cut with: knife: blade | cut with: scissors\nhold: apple (red)"
    plan = al.Plan.parse(text)
    assert plan.objects == ["knife", "apple (red)", "scissors"] and plan.to_text() == text
    twice = al.Plan.parse(" sit on : chair | hold: blanket\n\nsit on: chair | hold: pillow")
    assert (
        twice.needs == (("chair", "blanket"), ("chair", "pillow")) and len(twice.sub_actions) == 3
    )


def test_editing_one_word_changes_one_thing():
    text = "cut with: knife: blade: usefulness=0.4\nslice: cake: wording=cut it: target=yes"
    edited = al.Plan.parse(text.replace("knife", "saw"))
    assert (edited.usefulness, edited.targets) == ({"saw": 0.4}, ("cake",))
    assert edited.sub_actions[1] == al.Plan.parse(text).sub_actions[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("knife", "write"), ("a: b: usefulness=2", "from 0 to 1"), ("a: b: usefull=1", "usefull is")],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(al.InputError, match=f"line 2: .*{cause}"):
        al.Plan.parse(f"hold: cup\n{line}")
