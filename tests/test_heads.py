"""The trained heads' own parts, on tiny inputs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import afford_lib as al
from afford_lib.encoders.eyes import Seen, grid_for
from afford_lib.encoders.upsampling import Upsampler, enlarge_cells, to_image
from afford_lib.grounding import instances
from afford_lib.grounding.decoder import ObjectDecoder, Reading
from afford_lib.localization.on_parts import OnParts
from afford_lib.localization.part_head import PartHead, Query, _shape
from afford_lib.reasoning.reader import Reader, Understanding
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
    embedding = (torch.arange(24) % 6 >= 3)[:, None] * torch.tensor([0.0, 0, 9, 0])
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


def test_a_blind_member_gets_the_features_only_through_the_cues():
    head = PartHead(12, 8, 8, members=1, blind=1, rivals=3, name_width=8).eval()
    query = Query(torch.randn(4, 8), torch.randn(2, 8) / 20, torch.rand(12, 16))
    before = head(head.prepare(seen()), query)
    # The upsampler normalises its cells, so only the sighted member's input changes.
    with torch.no_grad():
        for weights in head.members[0].project.parameters():
            weights *= 5
    changes = (head(head.prepare(seen()), query) - before).abs().flatten(1).amax(dim=1)
    assert changes[1] < 0.01 < 0.1 < changes[0]


def test_shape_cues_tell_a_thin_handle_from_its_body_in_each_piece():
    mask = torch.zeros(16, 48)
    mask[2:14, 0:12] = mask[6:10, 12:20] = mask[2:14, 26:38] = mask[6:10, 38:46] = 1
    cues = _shape(mask, 8, 24).view(8, 24, 4)
    torch.testing.assert_close(cues[:, :10], cues[:, 13:23])
    _, thickness, height, outwards = cues.permute(2, 0, 1)
    assert thickness[4, 9] < 0 < thickness[4, 3] and outwards[4, 3] < 0 < outwards[4, 9]
    assert height[1, 3] < 0 < height[6, 3] and not _shape(0 * mask, 8, 24).any()


def test_small_objects_side_by_side_are_further_apart_than_the_cells_of_a_large_one():
    cells = torch.tensor([[0.0, 0, 0, 0], [0, 0.5, 0, 0]])
    large, small = (ObjectDecoder.same_object(cells + torch.eye(4)[3] * s)[0, 1] for s in (0, 2))
    assert small < 0 < large


def test_a_reader_recalls_requests_for_its_object_alone_and_survives_packing():
    sizes = {"text_width": 4, "width": 4, "answers": 2, "phrases": 3, "reduced": 4, "requests": 3}
    reader, stored = Reader(**sizes), Reader(**sizes)
    stored.requests, stored.requested = (
        torch.eye(4)[[0, 1, 0]],
        torch.tensor([[0, 1], [0, 0], [1, 0]]),
    )
    stored.pack()
    reader.load_state_dict(stored.state_dict())
    found = Understanding(*[None] * 4, torch.zeros(1, 5), torch.eye(4)[:1])
    uses = torch.zeros(1, 2, 4)
    best = [reader.score_uses(found, torch.tensor([n]), uses).argmax() for n in (0, 1)]
    assert best == [1, 0]
    levels = 0.5 + 6 * torch.eye(4)[[0, 1, 0]]  # there is no level at 0
    torch.testing.assert_close(reader.requests, levels / levels.norm(dim=1, keepdim=True))
    assert reader.score_uses(found, torch.tensor([0]), uses, torch.tensor([0])).argmax() == 0


@pytest.mark.parametrize("reduced", [160, 161])
def test_packing_takes_half_a_byte_a_number_and_keeps_directions(reduced):
    reader, stored = (Reader(4, 4, 2, 50, reduced) for _ in range(2))
    stored.phrases = before = torch.randn(50, reduced, generator=torch.Generator().manual_seed(0))
    stored.pack()
    reader.load_state_dict(stored.state_dict())
    assert stored.phrases.nbytes <= 50 * 81
    assert ((reader.phrases * before).sum(dim=1) / before.norm(dim=1)).min() > 0.98


def test_an_object_cut_by_the_frame_does_not_peak_on_the_frame():
    rising = np.linspace(0.9, 1, 48, dtype=np.float32)[:, None].repeat(48, axis=1)
    head = SimpleNamespace(heat=lambda *_: rising, can_look_closer=False)
    rug = al.Region.from_mask("rug", 0.9, rising > 0.95)
    heat = OnParts(head)(np.zeros((48, 48, 3), np.uint8), al.SubAction("step on", "rug"), [rug])
    assert 170 < np.unravel_index(heat.argmax(), heat.shape)[0] < 190 < len(heat)


def test_twins_far_apart_are_two_objects_but_a_small_far_end_is_not():
    reading = Reading(*[None] * 5, torch.zeros(48, 4), torch.eye(9)[4].expand(48, 16, 9))
    logits = torch.full((16, 48), -9.0)
    logits[4:12, :12] = logits[4:8, 36:40] = 3
    assert [mask.sum() for mask in instances.split(reading, logits)] == [112]
    logits[4:12, 36:] = 3
    assert [mask.sum() for mask in instances.split(reading, logits)] == [96, 96]


def test_only_groups_with_a_long_seamless_border_are_rejoined():
    """Three columns of cells, with a seam before the third, and one cell below the first."""
    places = np.array([*np.ndindex(12, 3), (12, 0)])
    labels = np.array([*places[:-1, 1], 3])
    different = np.where((labels[:, None] == 2) != (labels == 2), 0.5, 0.1)
    found = instances.rejoined(labels, places, different)
    assert (found == np.array([0, 0, 1, 2])[labels]).all()
    apart = instances.rejoined(np.arange(2), np.array([(0, 0), (5, 5)]), np.zeros((2, 2)))
    assert apart.tolist() == [0, 1]
