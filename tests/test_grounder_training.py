"""Training the grounder, and its probe, on outlined rooms."""

import numpy as np
import pytest
import torch
from conftest import COFFEE, SAMPLE
from PIL import Image

import afford_lib as al
from afford_lib.encoders.eyes import Seen
from afford_lib.grounding import finder
from afford_lib.grounding.decoder import ObjectDecoder
from afford_lib.storage.checkpoints import Checkpoint
from afford_lib.training.meanings import meaning_of

pytestmark = pytest.mark.filterwarnings("ignore:The localizer or grounder")


def outlined_rooms(folder, names, count=1):
    """Crops of one photo, in which classes 2 and 3 are the cup and the spoon."""
    spoon, cup = (al.load_dataset(SAMPLE / "scenes")[i].truth() > 0.5 for i in (0, 1))
    pictures = {
        "images/{}.jpg": Image.open(COFFEE),
        "instances/{}.png": Image.new("L", (600, 400)),
        "classes/{}.png": Image.fromarray(np.uint16(np.where(spoon, 3, 1 + cup))),
    }
    for name, picture in pictures.items():
        (folder / "train" / name).parent.mkdir(parents=True)
        for number in range(count):
            picture.crop((20 * number, 0, 600, 400)).save(folder / "train" / name.format(number))
    (folder / "names.csv").write_text("id,names\n1,floor\n2,{}\n3,{}\n".format(*names))
    return folder / "train"


@pytest.mark.real
def test_a_grounder_trains_on_outlined_rooms_and_is_scored_on_them(model, tmp_path):
    rooms = outlined_rooms(tmp_path / "rooms", ("cup;mug", "spoon"))
    run = al.train([rooms], "grounder", epochs=30, batch_size=1, held_out=0, results=tmp_path)
    scores = al.studies.score_objects(model.with_settings(grounder=run), rooms).set_index("object")
    # The whole photo would score 0.2. Rounding moves so short a training by 0.1 between CPUs.
    assert scores.at["cup", "iou"] > 0.5 and scores["in_training"].all()
    with pytest.raises(al.InputError, match="head for objects, not for parts"):
        model.with_settings(localizer=run)


@pytest.mark.real
def test_a_fine_tuned_grounder_learns_a_name_that_siglip_takes_for_another_thing(model, tmp_path):
    rooms = outlined_rooms(tmp_path / "rooms", ("ladder", "spoon"), count=4)
    changes = {"start_from": "shipped", "crops": False, "probed_from": 4, "epochs": 15}
    run = al.train(rooms, "grounder", results=tmp_path, **changes)
    before, after = (
        al.studies.score_objects(one, rooms).groupby("object")["iou"].mean()["ladder"]
        for one in (model, model.with_settings(grounder=run))
    )
    assert before < 0.1 and after > 0.5
    shipped, tuned = Checkpoint(finder.SHIPPED), Checkpoint(run.folder / "weights.safetensors")
    assert {*shipped.info.photo_hashes} < {*tuned.info.photo_hashes}


@pytest.mark.parametrize(
    ("names", "sure"),
    [
        (("sconce",), ("sconce", "wall lamp")),
        (("telephone", "phone", "telephone set"), ("telephone",)),
        (("booklet", "brochure", "folder"), ("booklet", "brochure")),
        (("pot", "flowerpot"), ("flowerpot", "flower pot")),
        (("pot",), ("pot",)),
    ],
)
def test_a_class_answers_to_no_other_objects_name(names, sure):
    assert meaning_of(names).sure == sure


def random_decoder(classes):
    decoder = ObjectDecoder(12, 8, 5, 8, classes=classes).eval()
    decoder.rivals = torch.eye(5, 8)
    if classes:
        decoder.kinds[0, 0] = 2
    return decoder


@torch.no_grad()
def logits(decoder, hidden=None):
    """For a name that is the probe's first class, another rival, and a new name."""
    generator = torch.Generator().manual_seed(0)
    shapes = ((6, 8, 8), (6, 8, 12), (48, 64, 3))
    seen = Seen(*(torch.randn(shape, generator=generator) / 3 for shape in shapes))
    return decoder(decoder.read(seen), torch.eye(8)[[0, 1, 7]], hidden)


@pytest.mark.parametrize(("before", "after"), [(0, 3), (0, 0), (3, 0)])
def test_taking_over_a_decoder_keeps_its_answers(before, after):
    torch.manual_seed(0)
    old, new = random_decoder(before), random_decoder(after)
    new.take_over(old)
    torch.testing.assert_close(logits(new), logits(old, hidden=torch.ones(3, dtype=torch.bool)))


def test_the_probe_speaks_only_of_its_own_classes():
    torch.manual_seed(0)
    decoder = random_decoder(3)
    change = logits(decoder) - logits(decoder, hidden=torch.ones(3, dtype=torch.bool))
    assert change.flatten(1).any(dim=1).tolist() == [True, False, False]
