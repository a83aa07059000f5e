import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COFFEE, SAMPLE
from PIL import Image

import afford_lib as al
from afford_lib.datasets.agd20k import read_trainset
from afford_lib.datasets.points import blur_points, objects_map

CLEAN = "image,instruction,mask\nimages/coffee.jpg,NA,masks/coffee-0.png\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("image,instruction", " Image , INSTRUCTION"),
        "Our photos, 2026\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("images/coffee.jpg", "Images/Coffee.JPG"),
    ],
)
def test_manifests_as_spreadsheets_save_them(scenes, text):
    (scenes / "samples.csv").write_bytes(text.encode())
    (sample,) = al.load_dataset(scenes)
    assert sample.instruction == "NA" and sample.image.samefile(scenes / "images/coffee.jpg")
    assert sample.truth().shape == (400, 600)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("NA", "").encode(), "row 2 has no instruction"),
        (CLEAN.replace("NA", "tea, please").encode(), "row 2 has more cells"),
        (CLEAN.replace("NA", '"tea').encode(), "row 2: a quotation mark"),
        (CLEAN.replace("NA", "café").encode("cp1252"), "CSV UTF-8"),
        (b"photo,text\n", "no header row"),
        (b"image,instruction,mask\n", "no samples"),
    ],
)
def test_unclear_manifests_name_the_cause(scenes, content, cause):
    (scenes / "samples.csv").write_bytes(content)
    with pytest.raises(al.InputError, match=cause):
        al.load_dataset(scenes)


def test_instructpart_layout():
    sample = al.load_dataset(SAMPLE / "parts").reworded(1)[0]
    assert (sample.instruction, sample.objects, sample.part) == (
        "handle of the cup",
        ("cup",),
        "handle",
    )
    assert sample.truth()[270, 225] == 1


def test_agd20k_layout_skips_strays_and_photos_without_maps(tmp_path):
    root = shutil.copytree(SAMPLE / "weak", tmp_path / "AGD20K")
    for view in ("testset/egocentric", "testset/GT", "trainset/exocentric"):
        for stray in (".DS_Store", "hold/cup/._cup.jpg", "__MACOSX/cup/cup.jpg"):
            (root / "Seen" / view / stray).parent.mkdir(parents=True, exist_ok=True)
            (root / "Seen" / view / stray).touch()
    shutil.copy(COFFEE, root / "Seen/testset/egocentric/hold/cup/no_map.jpg")
    assert [s.action for s in al.load_dataset(tmp_path)] == ["hold", "take_photo", "wear"]
    assert len(read_trainset(root / "Seen").paths) == 12


@pytest.mark.parametrize("seed", range(4))
def test_a_split_keeps_copies_of_a_photo_together(scenes, seed):
    Image.open(COFFEE).resize((300, 200)).save(scenes / "images/other name.jpg")
    with (scenes / "samples.csv").open("a") as file:
        file.write("images/other name.jpg,again,masks/coffee-0.png\n")
    rest, held = al.load_dataset(scenes).split(0.5, seed)
    sides = [sum(s.image.stem in ("coffee", "other name") for s in part) for part in (rest, held)]
    assert sorted(sides) == [0, 4] and len(rest) + len(held) == 8


def test_every_object_peaks_equally_however_many_points_it_has():
    dense = [(x, y) for x in range(90, 110) for y in range(90, 110)]
    heat = objects_map([dense, [(400, 200)]], (300, 500))
    assert heat[90:110, 90:110].max() == heat[200, 400] == 1


def test_the_blur_has_opencvs_default_sigma():
    heat = blur_points([(150, 150)], (300, 300))  # kernel 101, so σ = 15.5
    assert heat[150, 181] == pytest.approx(np.exp(-2), rel=1e-3)


def test_llmaff_conversion_from_points_and_from_maps(tmp_path):
    (tmp_path / "photos/hold/cup").mkdir(parents=True)
    shutil.copy(COFFEE, tmp_path / "photos/hold/cup/a.jpg")
    shapes = [{"label": "cup", "points": [[225, 270]], "shape_type": "point"}]
    (tmp_path / "photos/hold/cup/a.json").write_text(json.dumps({"shapes": shapes}))
    (table := tmp_path / "table.csv").write_text("Image;Instruction\na.jpg;=drink\n")
    (sample,) = al.load_dataset(al.convert_llmaff(tmp_path / "photos", table, tmp_path / "one"))
    assert (sample.instruction, sample.objects, sample.truth()[270, 225]) == ("=drink", ("cup",), 1)

    (tmp_path / "maps").mkdir()
    with pytest.raises(al.InputError, match="row 2: 0 files"):
        al.convert_llmaff(tmp_path / "photos", table, tmp_path / "two", tmp_path / "maps")
    shutil.copy(sample.mask, tmp_path / "maps/a.png")
    manifest = al.convert_llmaff(tmp_path / "photos", table, tmp_path / "two", tmp_path / "maps")
    assert np.array_equal(al.load_dataset(manifest)[0].truth(), sample.truth())


def files_of(folder, prefix):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in found}


def test_a_broken_agd20k_download_leaves_no_dataset(serve, tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files_of(SAMPLE / "weak", "AGD20K").items():
            archive.writestr(name, content)
    whole, target = buffer.getvalue(), tmp_path / "data/AGD20K"
    with pytest.raises(al.InputError, match="Cannot download AGD20K"):
        al.download_agd20k(target, serve(lambda h: h.answer(200, whole[:9000])) + "/a.zip")
    assert not target.exists()
    al.download_agd20k(target, serve(lambda h: h.answer(200, whole)) + "/a.zip")
    assert len(al.load_dataset(target)) == 3


def hub_of(stored, broken, fetched):
    def respond(handler):
        name = handler.path.partition("/resolve/main/")[2]
        if not name:
            listing = [
                {"type": "file", "path": n, "size": len(c), "oid": "0"}
                for n, c in sorted(stored.items())
            ]
            return handler.answer(200, listing)
        if name.split("/")[1] in broken:
            return handler.answer(403, {})
        fetched.extend([name] * (handler.command == "GET"))
        return handler.answer(200, stored[name], **{"ETag": '"1"', "X-Repo-Commit": "a" * 40})

    return respond


def test_a_broken_instructpart_download_resumes(serve, tmp_path):
    stored, broken, fetched = files_of(SAMPLE / "parts", "test"), {"masks"}, []
    endpoint, target = serve(hub_of(stored, broken, fetched)), tmp_path / "InstructPart"
    with pytest.raises(al.InputError, match="Cannot download InstructPart"):
        al.download_instructpart(target, endpoint)
    assert not target.exists()
    broken.clear()
    al.load_dataset(al.download_instructpart(target, endpoint) / "test").check()
    assert sorted(fetched) == sorted(stored)


def test_a_workbook_is_read(scenes):
    expected = al.load_dataset(scenes).fingerprint
    table = pd.read_csv(scenes / "samples.csv")
    table.to_excel(scenes / "samples.xlsx", startrow=2, index=False)
    with pytest.raises(al.InputError, match="both samples.csv and samples.xlsx"):
        al.load_dataset(scenes)
    (scenes / "samples.csv").unlink()
    assert al.load_dataset(scenes).fingerprint == expected


def test_a_folder_is_listed_once_however_many_names_differ_in_case(scenes, monkeypatch):
    (scenes / "samples.csv").write_text(CLEAN + "images/coffee.JPG,x,masks/coffee-0.png\n" * 50)
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path.name) or iterdir(path))
    assert all(s.image.is_file() for s in al.load_dataset(scenes)) and listed.count("images") <= 1


def test_a_missing_split_is_named(tmp_path):
    root = shutil.copytree(SAMPLE / "weak", tmp_path / "AGD20K")
    (root / "Seen/testset").rename(root / "Seen/testsetv2")
    with pytest.raises(al.InputError, match="no testset/, only testsetv2, trainset"):
        al.load_dataset(root)
    assert len(al.load_dataset(root / "Seen/testsetv2")) == 3


def test_labelme_points_follow_the_authors_rule(tmp_path):
    shutil.copy(COFFEE, tmp_path / "a.jpg")
    (table := tmp_path / "table.csv").write_text("image,instruction\na.jpg,drink\n")

    def convert(out, **points):
        shapes = [{"label": label[0], "points": points[label]} for label in points]
        (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes}))
        return al.load_dataset(al.convert_llmaff(tmp_path, table, tmp_path / out))[0].truth()

    truth = convert("one", a1=[[100, 200]], a2=[[101, 200]], b=[[400, 200], [550, 50], [9, 9]])
    assert truth[200, [100, 400]] == pytest.approx([1, 0.5], abs=0.02) and truth[50, 550] == 0
    with pytest.raises(al.InputError, match=r"\(700, 5\), outside its photo"):
        convert("two", a=[[700, 5]])


def test_instructpart_without_its_index_inside_an_enclosing_folder(serve, tmp_path, capsys):
    stored = files_of(SAMPLE / "parts", "InstructPart/test")
    stored = {n: c for n, c in stored.items() if not n.endswith((".json", "shell.jpg"))}
    target = al.download_instructpart(tmp_path / "data", serve(hub_of(stored, set(), [])))
    said = capsys.readouterr().err
    assert "no data_*.json" in said and "1 files without" in said
    assert [s.instruction for s in al.load_dataset(target / "test")][:1] == ["handle of the cup"]
