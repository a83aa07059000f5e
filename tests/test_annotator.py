import json
import shutil

import pytest
from conftest import COFFEE, NASTY, ROOT, SAMPLE
from PIL import Image

import afford_lib as al
from afford_lib.datasets import annotated_folder
from afford_lib.datasets.annotations import read_annotations

PHOTO = "café 1.JPG"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(COFFEE, tmp_path / "photos" / PHOTO)
    return tmp_path / "photos"


def do(panel, action, entry="a", photo=PHOTO, **details):
    """Send what the browser would, and return the error if there is one."""
    return panel.answer(action, photo, entry, **details).get("error")


def click(panel, x, item="x", **where):
    return do(panel, "add_points", item=item, points=[(x, 0.5)], **where)


def labelled(folder):
    panel = al.annotate(folder)
    assert not (do(panel, "set_instruction", text="drink") or click(panel, 0.5))
    return panel


def points(folder, photo=PHOTO):
    return [[o.points for o in entry.objects] for entry in read_annotations(folder).photos[photo]]


def test_points_undo_and_nothing_serves(folder):
    panel = al.annotate(folder)
    do(panel, "set_instruction", text="=" + NASTY)
    click(panel, 0.25)
    do(panel, "set_name", item="y", text="spoon")
    click(panel, 0.75, "y")
    (sample,) = al.load_dataset(folder)
    assert (sample.instruction, sample.objects) == ("=" + NASTY, ("spoon",))
    assert sample.truth()[200, 150] == sample.truth()[200, 450] == 1
    do(panel, "set_nothing_serves", flag=True)
    assert "Untick" in click(panel, 0.1) and not al.load_dataset(folder)[0].truth().any()
    do(panel, "undo"), do(panel, "undo")
    assert al.load_dataset(folder)[0].truth()[200, [150, 450]].tolist() == [1, 0]
    assert len(list((folder / "afford_maps").iterdir())) == 1
    assert al.list_photos(folder) == [folder / PHOTO]


def test_deleting_can_be_undone(folder):
    panel = labelled(folder)
    click(panel, 0.25, "y")
    do(panel, "delete", item="x")
    assert points(folder) == [[[(150, 200)]]]
    do(panel, "delete")
    assert not read_annotations(folder).photos
    do(panel, "undo"), do(panel, "undo")
    assert points(folder) == [[[(300, 200)], [(150, 200)]]] and len(al.load_dataset(folder)) == 1


def test_one_instruction_twice_is_refused(folder):
    assert "already has" in do(labelled(folder), "set_instruction", "b", text="Drink.")
    assert len(points(folder)) == 1


def test_two_panels_lose_nothing(folder):
    first, second = labelled(folder), al.annotate(folder)
    click(second, 0.25)
    do(second, "set_instruction", "b", text="sit")
    do(first, "undo")
    assert points(folder) == [[[(150, 200)]], []]
    do(second, "set_instruction", text="sip", was="drink")
    assert "Another panel" in do(first, "set_instruction", text="gulp", was="drink")
    do(first, "undo")
    assert [e.instruction for e in read_annotations(folder).photos[PHOTO]] == ["sip", "sit"]


def test_a_damaged_photo_is_refused_and_stops_nothing_else(folder):
    (folder / "cut.jpg").write_bytes(COFFEE.read_bytes()[:9000])
    panel = labelled(folder)
    assert "cut off" in do(panel, "set_nothing_serves", photo="cut.jpg", flag=True)
    assert not click(panel, 0.1) and al.annotate(folder).answer("start")["samples"] == 1


def test_a_folder_that_a_damaged_photo_had_stopped_opens(folder):
    (folder / "cut.jpg").write_bytes(COFFEE.read_bytes()[:9000])
    photos = {name: [{"instruction": "x", "nothing_serves": True}] for name in (PHOTO, "cut.jpg")}
    (folder / "annotations.json").write_text(json.dumps({"format_version": 1, "photos": photos}))
    view = al.annotate(folder).answer("start")
    assert view["samples"] == 1 and view["problems"][0].startswith("cut.jpg: the image is cut off")


@pytest.mark.parametrize("is_open", [True, False])
def test_a_renamed_and_then_resized_photo_is_followed(folder, is_open):
    panel = labelled(folder)
    (folder / PHOTO).rename(folder / "new.jpg")
    panel = panel if is_open else al.annotate(folder)
    assert panel.answer("show" if is_open else "start", PHOTO)["photo"] == "new.jpg"
    Image.open(COFFEE).resize((300, 200)).save(folder / "new.jpg")
    panel = panel if is_open else al.annotate(folder)
    panel.answer("show", "new.jpg")
    assert points(folder, "new.jpg") == [[[(150, 100)]]]
    assert al.load_dataset(folder)[0].truth()[100, 150] > 0.99


def test_a_photo_resized_since_the_first_release_is_followed(tmp_path):
    folder = shutil.copytree(ROOT / "tests/files/format1/annotated", tmp_path / "old")
    Image.open(COFFEE).resize((300, 200)).save(folder / "coffee.jpg")
    al.annotate(folder)
    assert points(folder, "coffee.jpg")[0][1] == [(204, 44)]


@pytest.mark.parametrize("other", [None, SAMPLE / "scenes/images/cat.jpg"])
def test_a_lost_or_replaced_photo_is_named_and_not_counted(folder, other):
    labelled(folder)
    shutil.copy(other, folder / PHOTO) if other else (folder / PHOTO).unlink()
    panel = al.annotate(folder)
    view = panel.answer("start")
    assert view["samples"] == 0 and view["problems"][0].startswith(PHOTO) and click(panel, 0.1)
    assert points(folder) == [[[(300, 200)]]]
    with pytest.raises(al.InputError, match="1 samples are unusable"):
        al.load_dataset(folder).check()
    assert not do(panel, "delete") and not panel.answer("start")["problems"]


def test_renumbered_frames_keep_their_own_points(folder):
    frame = Image.open(COFFEE)
    frame.paste("blue", (9, 9, 30, 30))
    frame.save(folder / "next.jpg")
    labelled(folder)
    (folder / PHOTO).rename(folder / "before.jpg")
    (folder / "next.jpg").rename(folder / PHOTO)
    al.annotate(folder)
    assert list(read_annotations(folder).photos) == ["before.jpg"]


def test_a_moved_folder_is_not_made_again(folder):
    panel = labelled(folder)
    moved = folder.rename(folder.with_name("moved"))
    assert "was moved" in click(panel, 0.1) and not folder.exists()
    assert al.annotate(moved).answer("start")["samples"] == 1


def test_reopening_repairs_what_a_kill_left(folder, monkeypatch):
    panel = labelled(folder)
    with monkeypatch.context() as patch:
        patch.setattr(annotated_folder, "map_png", lambda *_: 1 / 0)
        assert "division by zero" in click(panel, 0.25, "y")
    al.annotate(folder)
    assert al.load_dataset(folder)[0].truth()[200, 150] == 1


def test_it_never_overwrites_another_manifest(scenes):
    before = (scenes / "samples.csv").read_bytes()
    with pytest.raises(al.InputError, match="would be lost"):
        al.annotate(scenes)
    assert (scenes / "samples.csv").read_bytes() == before


def test_a_manifest_edited_in_a_spreadsheet_is_not_lost(folder):
    panel, manifest = labelled(folder), folder / "samples.csv"
    manifest.write_bytes(manifest.read_bytes().replace(b"drink", b"sip"))
    assert "would be lost" in click(panel, 0.1)
    manifest.rename(folder / "mine.csv")
    assert not click(panel, 0.1)
    (sample,) = al.load_dataset(folder / "mine.csv")
    assert (sample.instruction, sample.truth()[200, 60]) == ("sip", 0)
