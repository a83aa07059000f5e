"""Batches, saved masks, COCO files, 3D points and figures, on stages that need no model."""

import gc
import itertools
import json
import weakref

import numpy as np
import pytest
from conftest import COFFEE, NASTY, SAMPLE
from PIL import Image
from pycocotools.coco import COCO
from test_stages import left_half, top_of_it, wants_a_cup

import afford_lib as al
from afford_lib import cli, overlay

CAMERA = (500, 250, 300, 200)


@pytest.fixture
def own():
    return al.WorldAfford(reasoner=wants_a_cup, grounder=left_half, localizer=top_of_it)


@pytest.fixture
def result(own):
    return own.predict(COFFEE, "drink")


def test_a_bad_photo_is_reported_and_keeps_its_place(own, scenes, capsys):
    (scenes / "images/cat.jpg").write_bytes(b"no photo")
    results = list(own.predict_many(scenes / "images", "drink"))
    assert [r.source.stem for r in results] == ["astronaut", "cat", "coffee", "photographer"]
    assert [r.status for r in results] == ["found", "unreadable", "found", "found"]
    assert "not an image" in results[1].error and "cat.jpg" in capsys.readouterr().err
    assert np.array_equal(results[2].heatmap, own.predict(COFFEE, "drink").heatmap)


def test_an_endless_camera_that_reuses_its_buffer(own):
    def camera():
        buffer = np.zeros((8, 12, 3), np.uint8)
        for number in itertools.count():
            buffer[:] = number
            yield buffer

    stream = own.predict_many(camera(), "drink", batch_size=3)
    first = weakref.ref(next(stream))
    later = [(r.source, r.photo.pixels.max()) for r in itertools.islice(stream, 4)]
    gc.collect()
    assert later == [(n, n) for n in range(1, 5)] and first() is None


def test_a_wrong_call_fails_before_the_first_photo(own, tmp_path):
    for photos, text, cause in (
        (tmp_path, "drink", "no photos"),
        (COFFEE, "drink", "not a folder"),
        (np.zeros((9, 9, 3)), "drink", "For one photo"),
        (Image.new("RGB", (9, 9)), "drink", "For one photo"),
        ([COFFEE], " ", "blank"),
    ):
        with pytest.raises(al.InputError, match=cause):
            own.predict_many(photos, text)


def test_save_writes_the_masks_and_overwrites_nobodys(result, tmp_path):
    folder = result.save(tmp_path / "new")
    for name in ("mask", "foreground"):
        assert np.array_equal(Image.open(folder / f"{name}.png"), 255 * getattr(result, name))
    (tmp_path / "mask.png").write_text("mine")
    with pytest.raises(FileExistsError, match="mask.png"):
        result.save(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("masks", "field"), [("parts", "mask"), ("objects", "foreground")])
def test_pycocotools_reads_a_batch_back(own, result, tmp_path, masks, field):
    results = [
        *own.predict_many([tmp_path / "gone.jpg", COFFEE], "drink"),
        own.predict(COFFEE, "sit"),
    ]
    coco = COCO(al.export_coco(results, tmp_path / "coco.json", masks=masks, root=COFFEE.parent))
    (found,) = coco.anns.values()
    assert np.array_equal(coco.annToMask(found), getattr(result, field))
    assert found["area"] == getattr(result, field).sum() and found["action"] == "hold"
    assert coco.cats[found["category_id"]]["name"] == "cup"
    assert coco.imgs[found["image_id"]]["file_name"] == "coffee.jpg"
    assert [image["status"] for image in coco.imgs.values()] == ["found", "absent"]
    assert len(coco.dataset["info"]["unreadable"]) == len(coco.loadRes([found]).anns) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_each_step_has_its_own_part_and_a_failing_stream_loses_nothing(own, tmp_path):
    def camera():
        yield photo
        raise OSError("unplugged")

    def stripe(image, step, regions):
        return np.eye(4)[1 if step.action == "hold" else 3][:, None] * np.ones(6)

    Image.open(COFFEE).save(photo := tmp_path / "fw_camera_1700000000123456.png")
    plan, path = al.Plan.parse("hold: cup | drink from: cup"), tmp_path / "coco.json"
    results = own.with_stages(localizer=stripe).predict_many(camera(), "x", plan=plan, batch_size=8)
    with pytest.raises(OSError, match="unplugged"):
        al.export_coco(results, path, root=tmp_path)
    coco = COCO(path)
    tops = {found["action"]: found["bbox"][1] for found in coco.anns.values()}
    assert tops == {"hold": 100, "drink from": 300} and not coco.dataset["info"]["complete"]
    assert coco.imgs[1]["file_name"] == photo.name


def test_the_background_gives_no_depth_to_a_glass(own):
    result = own.with_stages(localizer=lambda *_: np.ones((4, 6))).predict(COFFEE, "drink")
    for hole in (0, 65535):
        assert np.isnan(result.points_3d(np.where(result.foreground, hole, 3000), CAMERA)).all()


def test_the_command_takes_a_folder(own, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli, "_model", lambda _: own)
    for name in ("a.jpg", "a.png"):
        Image.open(COFFEE).save(tmp_path / name)
    command = ["predict", str(tmp_path), "drink", "--out", str(tmp_path / "out")]
    assert cli.main(command) == 0 and (tmp_path / "out/a.png/mask.png").is_file()
    assert cli.main(command) == 1 and "overwrite" in capsys.readouterr().err
    (tmp_path / "0.jpg").write_bytes(b"")
    assert cli.main([*command, "--overwrite"]) == 1
    assert "1 unreadable, 2 found" in capsys.readouterr().out
    images = json.loads((tmp_path / "out/coco.json").read_text())["images"]
    assert [image["file_name"] for image in images] == ["a.jpg", "a.png"]


def test_a_point_is_lifted_past_holes_from_every_form_of_depth(result, tmp_path):
    (x, y), depth = result.regions[0].point, np.where(result.mask, 2000, 9000).astype(np.uint16)
    depth[max(0, y - 20) : y + 20, x - 20 : x + 20] = 0
    Image.fromarray(depth).save(tmp_path / "depth.png")
    np.save(tmp_path / "depth.npy", depth)
    expected = [[(x - 300) * 4, (y - 200) * 8, 2000]]
    for form in (tmp_path / "depth.png", tmp_path / "depth.npy", np.where(depth, depth, np.nan)):
        assert np.allclose(result.points_3d(form, CAMERA), expected)
    matrix = [[500, 0, 300], [0, 250, 200], [0, 0, 1]]
    assert np.allclose(result.points_3d(depth[..., None] / 1000, matrix) * 1000, expected)
    assert np.isnan(result.points_3d(depth * ~result.mask, CAMERA)).all()


def test_nothing_found_has_no_points(own):
    assert own.predict(COFFEE, "sit").points_3d(np.ones((400, 600)), CAMERA).shape == (0, 3)


@pytest.mark.parametrize(
    ("depth", "camera", "cause"),
    [
        (np.ones((200, 300)), CAMERA, "300×200, but the upright photo is 600×400"),
        (COFFEE, CAMERA, "8 bits"),
        (np.ones((400, 600, 3)), CAMERA, "height, width"),
        (np.ones((400, 600)), (0, 1, 2, 3), "fx and fy above 0"),
        (np.ones((400, 600)), "abcd", "intrinsics"),
    ],
)
def test_unusable_depth_is_named(result, depth, camera, cause):
    with pytest.raises(al.InputError, match=cause):
        result.points_3d(depth, camera)


def test_the_overlay_marks_each_object_and_leaves_the_rest_bright(own, monkeypatch):
    drawn, with_marks = [], overlay.with_marks
    monkeypatch.setattr(overlay, "with_marks", lambda *a: drawn.extend(a[1]) or with_marks(*a))
    result = own.predict(COFFEE, "x", plan=al.Plan.parse("hold: cup: handle"))
    pixels, (x, y) = np.asarray(result.overlay()), result.regions[0].point
    assert drawn == [(x / 600, y / 400, "hold · handle")] and pixels[y, x].min() == 255
    assert np.array_equal(pixels[:, 310:], result.photo.pixels[:, 310:])


def test_a_comparison_is_aligned_and_prints(own, scenes, tmp_path):
    samples, long = al.load_dataset(scenes), NASTY * 6
    shown = [samples[3], al.Sample(COFFEE, long, samples[0].mask)]
    figure = al.plots.comparison({"own": own, "files": scenes / "masks", NASTY: al.uniform}, shown)
    panels = [axis for axis in figure.axes if axis.images]
    boxes = np.array([axis.get_position().bounds for axis in panels]).reshape(2, 5, 4)
    assert np.allclose(boxes[0, :, 0], boxes[1, :, 0]) and np.allclose(np.ptp(boxes[..., 1], 1), 0)
    assert np.array_equal(*(panels[column].images[0].get_array() for column in (1, 3)))
    written = "".join(text.get_text() for text in figure.texts).replace("\\", "")
    assert "".join(long.split()) in "".join(written.split())
    figure.savefig(tmp_path / "figure.pdf")
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()
    with pytest.raises(al.InputError, match="not 28"):
        al.plots.comparison({"own": own}, [*samples] * 4)


@pytest.mark.real
def test_a_batch_gives_what_single_photos_do(model, tmp_path, monkeypatch):
    frames = [np.array(Image.open(COFFEE))[:, ::step] for step in (1, -1)]
    frames.append(SAMPLE / "scenes/images/cat.jpg")
    singles = [model.predict(frame, "hold the cup") for frame in frames]
    monkeypatch.setenv("AFFORD_CACHE", str(tmp_path))
    batched = al.WorldAfford().predict_many(frames, "hold the cup", batch_size=3)
    for one, other in zip(singles, batched, strict=True):
        assert one.status == other.status and np.abs(one.heatmap - other.heatmap).mean() < 0.01
