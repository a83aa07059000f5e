import io

import numpy as np
import pytest
import torch
from conftest import COFFEE, ROOT, SAMPLE
from PIL import Image

import afford_lib as al
from afford_lib.storage import images


def difference(source, expected):
    return np.abs(images.load_photo(source).pixels.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.PNG", "RGB"),
        ("é b.JPG", "RGB"),
        ("a.webp", "RGB"),
        ("a.tif", "CMYK"),
        ("a.jpg", "CMYK"),
        ("a.png", "RGBA"),
    ],
)
def test_formats_and_modes(tmp_path, pixels, name, mode):
    options = {} if name.endswith("tif") else {"quality": 100}
    Image.fromarray(pixels).convert(mode).save(tmp_path / name, **options)
    assert difference(tmp_path / name, pixels) < 4


def test_heic(pixels):
    assert difference(ROOT / "tests/files/coffee.heic", pixels) < 5


def test_palette_grey_and_sixteen_bits(tmp_path, pixels):
    assert difference(Image.fromarray(pixels).quantize(), pixels) < 4
    grey = pixels[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert (
        difference(tmp_path / "deep.png", grey[..., None]) == difference(grey, grey[..., None]) == 0
    )


def test_transparency_is_white():
    assert difference(Image.new("RGBA", (3, 3), (9, 9, 9, 0)), 255) == 0


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_turns_a_photo_upright(tmp_path, pixels, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(pixels)).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    assert difference(path, pixels) == difference(Image.open(path), pixels) == 0


@pytest.mark.parametrize("convert", [lambda p: p / 255, np.float32, np.int64])
def test_arrays(pixels, convert):
    assert difference(convert(pixels), pixels) == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 20, 20)), "height, width, 3"),
        (np.full((4, 4, 3), np.nan), "not finite"),
        (np.linspace(-2, 2, 48).reshape(4, 4, 3), "runs from -2"),
        (np.zeros((0, 4, 3), np.uint8), "limit"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "limit"),
        (None, "Expected a path"),
        ("absent.jpg", "absent.jpg: no such file"),
        ("https://example.org/a.jpg", "is a URL"),
        (SAMPLE, "is a folder"),
    ],
    ids=range(9),
)
def test_bad_sources(source, cause):
    with pytest.raises(al.InputError, match=cause):
        images.load_photo(source)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"hello", "not an image"), (COFFEE.read_bytes()[:9000], "cut off")],
    ids=range(3),
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(al.InputError, match=f"bad.jpg: .*{cause}"):
        images.load_photo(tmp_path / "bad.jpg")


def test_a_huge_file_is_refused_from_its_header(tmp_path):
    buffer = io.BytesIO()
    Image.new("1", (9000, 9000)).save(buffer, "PNG")
    (tmp_path / "huge.png").write_bytes(buffer.getvalue()[:200])
    with pytest.raises(al.InputError, match="9000×9000"):
        images.load_photo(tmp_path / "huge.png")


@pytest.mark.parametrize("shape", [lambda t: t, lambda t: t.permute(2, 0, 1)[None]], ids=range(2))
def test_tensors(pixels, shape):
    tensor = shape(torch.tensor(pixels / 255, dtype=torch.bfloat16, requires_grad=True))
    assert difference(tensor, pixels) < 1
