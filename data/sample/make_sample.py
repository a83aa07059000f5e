"""Rebuild the sample datasets from the four photos in scenes/images.

The outlines and instructions below are model-labelled. They are for smoke runs only.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from afford_lib.datasets.annotations import Annotations, Entry, MarkedObject
from afford_lib.datasets.manifest import write_manifest

HERE = Path(__file__).parent
# Polygons as x, y, x, y, ... in each photo's pixels.
SHAPES = {
    "cup body": "171 112 190 55 240 22 295 16 360 32 400 72 411 120 392 185 360 240 325 272 "
    "265 272 225 232 190 190",
    "cup handle": "214 228 250 236 258 262 236 304 212 307 195 288 200 250",
    "spoon handle": "404 66 422 66 425 84 402 160 376 238 358 236 392 170 410 110",
    "spoon bowl": "356 232 384 242 403 278 396 312 364 326 334 308 325 274 336 246",
    "camera": "250 140 322 140 328 182 300 196 256 190",
    "helmet": "280 450 298 390 345 352 405 342 470 358 512 402 512 512 286 512",
}
SCENES = [
    ("coffee", "I want to stir my coffee", "spoon", ["spoon handle", "spoon bowl"]),
    ("coffee", "I am thirsty", "cup", ["cup body", "cup handle"]),
    ("coffee", "I want to sit down", "", []),
    ("photographer", "I want to take a picture", "camera", ["camera"]),
    ("photographer", "I am thirsty", "", []),
    ("astronaut", "I must protect my head", "helmet", ["helmet"]),
    ("cat", "I need to cut some paper", "", []),
]
PARTS = [
    ("coffee", "cup", "handle", "hold", "cup handle"),
    ("coffee", "spoon", "bowl", "scoop", "spoon bowl"),
    ("photographer", "camera", "body", "hold", "camera"),
    ("astronaut", "helmet", "shell", "wear", "helmet"),
]
# action, object, photo, outline, and a wide and a close window on the object
WEAK = [
    ("hold", "cup", "coffee", "cup handle", (70, 0, 490, 390), (150, 0, 430, 320)),
    ("take_photo", "camera", "photographer", "camera", (60, 40, 400, 380), (215, 105, 365, 255)),
    ("wear", "helmet", "astronaut", "helmet", (60, 60, 512, 512), (260, 300, 512, 512)),
]


def photo(name: str) -> Image.Image:
    return Image.open(HERE / "scenes" / "images" / f"{name}.jpg")


def mask(name: str, outlines: list[str]) -> Image.Image:
    image = Image.new("L", photo(name).size)
    for outline in outlines:
        ImageDraw.Draw(image).polygon([int(n) for n in SHAPES[outline].split()], fill=255)
    return image


def save(image: Image.Image, path: str) -> None:
    (HERE / path).parent.mkdir(parents=True, exist_ok=True)
    image.save(HERE / path, quality=85)


def make_scenes() -> None:
    rows = []
    for number, (name, instruction, objects, outlines) in enumerate(SCENES):
        path = f"masks/{name}-{number}.png"
        save(mask(name, outlines), f"scenes/{path}")
        row = {"image": f"images/{name}.jpg", "instruction": instruction, "mask": path}
        rows.append(row | {"objects": objects})
    write_manifest(HERE / "scenes" / "samples.csv", rows)


def make_parts() -> None:
    entries = []
    for name, thing, part, action, outline in PARTS:
        save(mask(name, [outline]), f"parts/masks/{name}-{thing}-{part}.png")
        (HERE / "parts/images").mkdir(exist_ok=True)
        content = (HERE / "scenes/images" / f"{name}.jpg").read_bytes()
        (HERE / f"parts/images/{name}-{thing}-{part}.jpg").write_bytes(content)
        wordings = [f"{action} the {thing} by its {part}", f"{part} of the {thing}"]
        labels = {"object": thing, "part": part, "action": action, "instruction": wordings}
        entries.append({"image_path": f"{name}.jpg", "part_list": [labels]})
    (HERE / "parts" / "data_sample.json").write_text(json.dumps(entries, indent=1) + "\n")


def make_weak() -> None:
    for action, thing, name, outline, wide, close in WEAK:
        below = f"{action}/{thing}/{thing}"
        truth = mask(name, [outline]).filter(ImageFilter.GaussianBlur(8))
        for number in range(3):
            window = (wide[0] + 15 * number, wide[1] + 10 * number, *wide[2:])
            save(photo(name).crop(window), f"weak/Seen/trainset/exocentric/{below}_{number}.jpg")
        save(photo(name).crop(close), f"weak/Seen/trainset/egocentric/{below}.jpg")
        for split, window in (("valset", close), ("testset", wide)):
            save(photo(name).crop(window), f"weak/Seen/{split}/egocentric/{below}.jpg")
            save(truth.crop(window), f"weak/Seen/{split}/GT/{below}.png")


def make_annotations() -> None:
    """Points inside the outlines, as the annotation panel would save them."""
    saved = Annotations()
    for name, instruction, thing, outlines in SCENES:
        cells = np.argwhere(np.asarray(mask(name, outlines))[::16, ::16]) * 16
        kind = "containable" if thing == "cup" else "handheld"
        marked = MarkedObject(name=thing, affordance_type=kind, points=cells[:, ::-1].tolist())
        entry = Entry(
            instruction=instruction, objects=[marked] if thing else [], nothing_serves=not thing
        )
        saved.photos.setdefault(f"{name}.jpg", []).append(entry)
    (HERE / "annotations.json").write_text(saved.model_dump_json() + "\n")


if __name__ == "__main__":
    make_scenes()
    make_parts()
    make_weak()
    make_annotations()
