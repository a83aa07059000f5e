"""Our forward passes against the libraries' own."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from conftest import COFFEE
from safetensors.torch import load_file

import afford_lib as al
from afford_lib.encoders import sam
from afford_lib.encoders.clip import OpenClip
from afford_lib.encoders.dino import Dino
from afford_lib.encoders.hardware import Hardware
from afford_lib.encoders.siglip import Siglip
from afford_lib.encoders.wcb import broadcast_context
from afford_lib.encoders.weights import Weights
from afford_lib.storage.images import load_photo, resize_photo

CPU = Hardware.choose("cpu", "fp32")
PIXELS = resize_photo(load_photo(COFFEE).pixels, (224, 224))[None]


def test_equation_4():
    tokens = torch.tensor([[[0.0], [4.0]]])
    assert broadcast_context(tokens, 0.75).flatten().tolist() == [0.5, 3.5]


def assert_matches(folder, reference, mlp_outputs, beta):
    for layer in mlp_outputs:
        layer.register_forward_hook(
            lambda _, __, x: beta * x + (1 - beta) * x.mean(1, keepdim=True)
        )
    layers = dict(reference.named_modules())
    key, keys = [layers[name] for name in layers if name.endswith((".key", ".k_proj"))][-1], []
    key.register_forward_hook(lambda _, __, x: keys.append(x[0, 1:]))
    reference.set_attn_implementation("eager")
    with torch.no_grad():
        theirs = reference.eval()(CPU.batch(PIXELS), output_attentions=True)
    ours = Dino(str(folder), CPU).encode(PIXELS, beta)

    def by_head(values):
        return values.view(-1, 64, 6).mT.flatten(1)

    for found, expected in (
        (ours.tokens[..., -384:].flatten(0, 2), theirs.last_hidden_state[0, 1:]),
        (by_head(ours.keys), keys[0]),
        (by_head(ours.unbiased_keys), keys[0] - key.bias),
        (100 * ours.attention.flatten(0, 2), 100 * theirs.attentions[-1][0, :, 0, 1:].T),
    ):
        torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


def mlp_outputs(network):
    layers = [
        m for m in network.modules() if isinstance(m, torch.nn.Linear) and m.in_features == 1536
    ]
    assert len(layers) == 12
    return layers


@pytest.mark.parametrize("beta", [1, 0.88])
def test_dino_v1_on_its_real_architecture(tmp_path, beta):
    config = transformers.ViTConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(tmp_path)
    reference = transformers.ViTModel.from_pretrained(tmp_path, layer_norm_eps=1e-6)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_matches(tmp_path, reference, mlp_outputs(reference), beta)


@pytest.mark.real
def test_dino_v2():
    folder = Dino("facebook/dinov2-small", CPU).weights.path.parent
    reference = transformers.AutoModel.from_pretrained(folder)
    assert_matches(folder, reference, mlp_outputs(reference), 0.88)


@pytest.mark.real
def test_siglips_towers_match_the_whole_model(monkeypatch, tmp_path):
    monkeypatch.setenv("AFFORD_CACHE", str(tmp_path))
    clip = Siglip(al.Settings().clip, CPU)
    ours = clip.encode_crops(list(PIXELS))[0], clip.texts(["A cup"])[0]
    folder = clip.weights.path.parent
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>"
    )
    tokens = tokenizer(
        ["a cup"], padding="max_length", max_length=64, return_tensors="pt"
    ).input_ids
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(folder)(
            tokens, CPU.batch(PIXELS, (0.5,), (0.5,))
        )
    assert ours[0] @ theirs.image_embeds[0].numpy() > 0.9995
    assert ours[1] @ theirs.text_embeds[0].numpy() > 0.9995


@pytest.mark.real
@pytest.mark.parametrize("index", [0, 2])
def test_fused_sam_attention_matches_the_stock_block(index):
    block = sam.Sam(al.Settings().sam, CPU).network.image_encoder.blocks[index]
    side = 20 if block.window_size else 64
    grid = torch.randn(1, side, side, 768, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours = grid + sam._attend(block.attn, block.norm1(grid), block.window_size)
        torch.testing.assert_close(
            ours + block.mlp(block.norm2(ours)), block(grid), atol=1e-3, rtol=1e-3
        )


@pytest.mark.real
def test_the_papers_automatic_masks(model, monkeypatch, tmp_path):
    import segment_anything

    monkeypatch.setenv("AFFORD_CACHE", str(tmp_path))
    sparse = partial(segment_anything.SamAutomaticMaskGenerator, points_per_side=3)
    monkeypatch.setattr(segment_anything, "SamAutomaticMaskGenerator", sparse)
    paper = model.with_settings(proposals="automatic", selection="eq3")
    regions = paper.predict(COFFEE, "x", plan=al.Plan.parse("hold: cup")).regions
    assert {region.score for region in regions} == {1}  # Eq. 3 over one object
    table, cup = (67, 500), (150, 290)
    assert any(region.mask[table] and not region.mask[cup] for region in regions)


def test_any_open_clip_model_from_a_file(tmp_path):
    import open_clip

    reference = open_clip.create_model("ViT-S-32-alt").eval()
    torch.save(reference.state_dict(), tmp_path / "weights.pt")
    clip = OpenClip(f"ViT-S-32-alt:{tmp_path / 'weights.pt'}", CPU)
    with torch.no_grad():
        batch = CPU.batch(PIXELS, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
        expected = reference.encode_image(batch, normalize=True).numpy()
    np.testing.assert_allclose(clip.encode_crops(list(PIXELS)), expected, atol=1e-3)
    assert clip.texts(["a cup"]).shape == expected.shape
    with pytest.raises(al.ModelError, match="needs SigLIP"):
        al.WorldAfford(al.Settings(clip=clip.name))


def test_a_model_that_cannot_be_had_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(al.ModelError, match="'nobody/sam'.*sam='FOLDER'"):
        Weights("nobody/sam", "sam").load()
    with pytest.raises(al.ModelError, match="lacks model.safetensors"):
        Weights(str(tmp_path), "sam").load()


@pytest.mark.real
def test_bf16_agrees_with_fp32(monkeypatch, tmp_path):
    monkeypatch.setenv("AFFORD_CACHE", str(tmp_path))
    photo, settings, outputs = load_photo(COFFEE), al.Settings(), []
    for hardware in (CPU, Hardware.choose("cpu", "bf16")):
        segmenter, clip = sam.Sam(settings.sam, hardware), Siglip(settings.clip, hardware)
        embedding = segmenter.embed(photo, 96)
        outputs.append(
            [
                segmenter.decode(embedding, np.array([[0.5, 0.4]]))[0],
                clip.patches(PIXELS[:, :64, :64]),
                clip.texts(["a cup"]),
                Dino("facebook/dinov2-small", hardware).cached(PIXELS[0, :56, :56], 0.88, "tokens"),
            ]
        )
    for exact, rounded in zip(*outputs, strict=True):
        assert 0.98 < np.corrcoef(exact.ravel(), rounded.ravel())[0, 1] < 1


def test_the_offline_advice_names_files_that_open_clip_takes(monkeypatch):
    monkeypatch.setattr("open_clip.create_model", lambda *_, **__: 1 / 0)
    with pytest.raises(al.ModelError, match="timm/vit_base_patch16_clip_224.openai"):
        OpenClip("ViT-B-16-quickgelu:openai", CPU).texts(["a cup"])
