import shutil

import pytest
from conftest import COFFEE, NASTY, SAMPLE

import afford_lib as al
from afford_lib.datasets import annotations


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(COFFEE, tmp_path / "photos/café 1.JPG")
    return tmp_path / "photos"


def test_points_undo_and_nothing_serves(folder):
    panel = al.annotate(folder)
    panel.instruction.value = "=" + NASTY
    panel.click([(0.25, 0.5)])
    panel.object.value = 1
    panel.name.value = "spoon"
    panel.click([(0.75, 0.5), (0.76, 0.5)])
    (sample,) = al.load_dataset(folder)
    assert (sample.instruction, sample.objects) == ("=" + NASTY, ("spoon",))
    assert sample.truth()[200, 150] == sample.truth()[200, 453] == 1
    panel.nothing.value = True
    assert not al.load_dataset(folder)[0].truth().any()
    panel.undo.click()
    panel.undo.click()
    assert al.load_dataset(folder)[0].truth()[200, [150, 453]].tolist() == [1, 0]
    assert len(list((folder / annotations.MAPS_FOLDER).iterdir())) == 1


def test_two_panels_keep_each_others_points(folder):
    for panel, x in zip([al.annotate(folder), al.annotate(folder)], (0.25, 0.5), strict=True):
        panel.click([(x, 0.5)])
    (entry,) = annotations.read_annotations(folder).photos["café 1.JPG"]
    assert entry.objects[0].points == [(150, 200), (300, 200)]


def test_reopening_repairs_what_a_kill_left(folder, monkeypatch):
    panel = al.annotate(folder)
    panel.instruction.value = "drink"
    with monkeypatch.context() as patch:
        patch.setattr(annotations, "map_png", lambda *_: 1 / 0)
        panel.click([(0.5, 0.5)])
    assert "division by zero" in panel.status.value
    al.annotate(folder)
    assert al.load_dataset(folder)[0].truth()[200, 300] == 1


def test_it_never_overwrites_another_manifest(scenes):
    before = (scenes / "samples.csv").read_bytes()
    with pytest.raises(al.InputError, match="would be lost"):
        al.annotate(scenes)
    assert (scenes / "samples.csv").read_bytes() == before


def test_the_first_format_opens():
    assert len(annotations.read_annotations(SAMPLE).photos["coffee.jpg"]) == 3


@pytest.mark.real
def test_a_sam_region_as_a_start(folder, model):
    panel = al.annotate(folder, model)
    panel.instruction.value, panel.tool.value = "scoop", "SAM region"
    panel.click([(365 / 600, 285 / 400)])
    (entry,) = annotations.read_annotations(folder).photos["café 1.JPG"]
    assert len(entry.objects[0].points) > 30 and al.load_dataset(folder)[0].truth()[285, 365] > 0.8


def test_a_manifest_edited_in_a_spreadsheet_is_not_lost(folder):
    panel = al.annotate(folder)
    panel.instruction.value = "drink"
    panel.click([(0.5, 0.5)])
    manifest = folder / "samples.csv"
    manifest.write_bytes(manifest.read_bytes().replace(b"drink", b"sip"))
    panel.click([(0.1, 0.1)])
    assert "would be lost" in panel.status.value
    manifest.rename(folder / "mine.csv")
    panel.click([(0.1, 0.1)])
    (sample,) = al.load_dataset(folder / "mine.csv")
    assert (sample.instruction, sample.truth()[40, 60]) == ("sip", 0)
