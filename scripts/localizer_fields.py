"""What each field of the default localizer does, on data that it was not trained on.

python scripts/localizer_fields.py RUN, where RUN held out a quarter of InstructPart/train.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageOps

import afford_lib as al

VARIANTS = {
    "as shipped": {},
    "no close-ups": {"close_ups": 0},
    "reach 0.03": {"reach": 0.03},
    "smoothing 0.012": {"smoothing": 0.012},
}


def far_away(sample: al.Sample, folder: Path, number: int) -> al.Sample:
    """The same sample at a fifth of the size, on grey."""
    paths = {}
    for name, fill in (("image", "grey"), ("mask", "black")):
        picture = (
            Image.open(sample.image) if name == "image" else Image.fromarray(sample.truth() > 0.5)
        )
        width, height = (side // 2 for side in picture.size)
        paths[name] = folder / f"{number}-{name}.png"
        ImageOps.expand(picture.resize((width, height)), (2 * width, 2 * height), fill).save(
            paths[name]
        )
    return replace(sample, **paths)


model = al.WorldAfford(al.Settings(localizer=sys.argv[1]))
variants = {
    n: model.with_stages(localizer=replace(model.localizer, **v)) for n, v in VARIANTS.items()
}
held = al.load_dataset("InstructPart/train").split(0.25)[1]
print(al.ablate(variants, held, measures=["kld", "hit", "giou"], given="plan").to_string())
with tempfile.TemporaryDirectory() as scratch:
    small = al.Dataset("far away", (far_away(s, Path(scratch), n) for n, s in enumerate(held)))
    two = dict(list(variants.items())[:2])
    print(al.ablate(two, small, measures=["kld", "hit", "giou"], given="plan").to_string())
