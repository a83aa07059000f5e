import numpy as np
import pytest
from conftest import COFFEE, SAMPLE
from PIL import Image

import afford_lib as al
from afford_lib.datasets.samples import photo_hashes


def dataset(paths):
    return al.Dataset("x", [al.Sample(path, "x", path) for path in paths])


def copy_of(path, folder, shrink, quality):
    photo, copy = Image.open(path), folder / f"copy of {path.stem}.jpg"
    photo.resize((photo.width // shrink, photo.height // shrink)).save(copy, quality=quality)
    return copy


@pytest.mark.parametrize(("shrink", "quality"), [(1, 30), (2, 75), (3, 40)])
def test_copies_are_found_and_nothing_else(tmp_path, shrink, quality):
    photos = al.list_photos(SAMPLE / "scenes/images")
    copies = [copy_of(path, tmp_path, shrink, quality) for path in photos]
    ids = dataset(photos + copies).photo_ids
    assert ids[:4] == ids[4:] and len(set(ids)) == 4
    assert dataset(copies).among(photo_hashes(photos[1:])) == [False, True, True, True]


@pytest.mark.parametrize("side", [12, 40])
def test_frames_of_a_fixed_camera_are_different_photos(tmp_path, side):
    rng, frames = np.random.default_rng(0), []
    for number in range(20):
        noisy = np.array(Image.open(COFFEE)) + rng.normal(0, 3, (400, 600, 3))
        noisy[330 : 330 + side, 25 * number : 25 * number + side] = (40, 90, 160)
        frames.append(tmp_path / f"{number}.jpg")
        Image.fromarray(np.uint8(noisy.clip(0, 255))).save(frames[-1], quality=90)
    copy = copy_of(frames[3], tmp_path, 2, 75)
    ids = dataset([*frames, copy]).photo_ids
    assert len(set(ids)) == 20 and ids[-1] == ids[3]
    assert list(map(len, dataset(frames).split(0.25))) == [15, 5]
    seen = dataset([*frames, copy]).among(photo_hashes(frames[:10]))
    assert seen == [True] * 10 + [False] * 10 + [True]
