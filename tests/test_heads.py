"""The trained heads' own parts, on tiny inputs."""

import numpy as np
import torch

from afford_lib.encoders.eyes import Seen, grid_for
from afford_lib.encoders.upsampling import Upsampler, enlarge_cells, to_image
from afford_lib.grounding import instances
from afford_lib.grounding.decoder import ObjectDecoder, Reading
from afford_lib.training.objects import mask_loss
from afford_lib.training.parts import part_loss
from afford_lib.training.views import _pooled


def seen(rows=3, columns=4):
    torch.manual_seed(0)
    sizes = ((rows, columns, 8), (rows, columns, 12), (8 * rows, 8 * columns, 3))
    return Seen(*map(torch.randn, sizes))


def test_every_photo_gets_about_as_many_cells():
    shapes = [(480, 640), (1, 1), (4000, 3), (1080, 1920)]
    assert [grid_for(shape) for shape in shapes] == [(24, 32), (28, 28), (55, 14), (21, 37)]


def test_enlarging_mixes_only_neighbours_and_keeps_their_place():
    weights, _ = Upsampler(12)(seen(5, 6).tokens, seen(5, 6).pixels)
    cells = torch.zeros(5, 6, 1)
    cells[1, 4] = 1
    lit = to_image(enlarge_cells(weights, cells), (5, 6))[0].nonzero()
    assert (lit.amin(0).tolist(), lit.amax(0).tolist()) == ([0, 12], [11, 23])
    assert torch.allclose(enlarge_cells(weights, torch.ones(5, 6, 1)), torch.tensor(1.0))


def test_a_names_map_does_not_depend_on_the_other_names():
    decoder = ObjectDecoder(12, 8, rivals=5, width=8).eval()
    decoder.rivals.normal_()
    reading, texts = decoder.read(seen()), torch.randn(3, 8) / 50
    torch.testing.assert_close(decoder(reading, texts)[1:2], decoder(reading, texts[1:2]))


def test_touching_objects_are_counted_apart():
    own_cell = torch.eye(9)[4].expand(24, 16, 9)
    embedding = 9 * (torch.arange(24) % 6 >= 3).float()[:, None]
    reading = Reading(*[None] * 5, embedding, own_cell)
    logits = torch.full((16, 24), -9.0)
    logits[4:12, 4:20] = 3
    masks = instances.split(reading, logits)
    assert sorted((m.sum(), m.nonzero()[1].min()) for m in masks) == [(64, 4), (64, 12)]
    assert instances.split(reading, logits - 20) == []


def test_the_losses_are_lowest_at_the_truth_and_blind_to_the_unknown():
    truth = torch.tensor(np.eye(6, dtype=np.float32))
    right = (20 * truth - 10)[None]
    assert part_loss(right, truth, 1) < 0.01 < 5 < part_loss(-right, truth, 1)
    one_pixel = torch.where(torch.arange(36).view(1, 6, 6) == 0, 10.0, -10.0)
    assert part_loss(one_pixel, truth, 0) < 0.01 < part_loss(one_pixel, truth, 1)
    partly_known = torch.where(truth.flip(1) > 0, -1, truth)[None]
    wrong_there = torch.where(partly_known < 0, 10, right)
    assert abs(mask_loss(wrong_there, partly_known) - mask_loss(right, partly_known)) < 1e-4
    assert mask_loss(right, partly_known) < 0.1 < mask_loss(-right, partly_known)


def test_a_thin_part_at_a_tiles_edge_survives_pooling():
    truth = np.array([[0, 0, 1, np.nan, np.nan, np.nan]] * 2, np.float32)
    np.testing.assert_array_equal(_pooled(truth, [1, 3]), [[0, 0.5, np.nan]])
