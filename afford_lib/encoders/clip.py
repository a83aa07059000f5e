"""CLIP through open_clip: texts, crops and, for SigLIP, features for every patch."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.weights import State, Weights, rename
from afford_lib.errors import ModelError
from afford_lib.storage import cache
from afford_lib.storage.images import Photo, fit, resize_photo

_TILE, _WHOLE = 224, 512
_RENAMES = [
    (r"^vision_model\.", "visual.trunk."),
    (r"^text_model\.", "text."),
    (r"embeddings\.patch_embedding", "patch_embed.proj"),
    (r"trunk\.embeddings\.position_embedding\.weight", "trunk.pos_embed"),
    (r"text\.embeddings\.position_embedding\.weight", "text.positional_embedding"),
    (r"embeddings\.token_embedding", "token_embedding"),
    (r"trunk\.encoder\.layers", "trunk.blocks"),
    (r"text\.encoder\.layers", "text.transformer.resblocks"),
    (r"(trunk.*)layer_norm(\d)", r"\1norm\2"),
    (r"layer_norm(\d)", r"ln_\1"),
    (r"(trunk.*)self_attn\.out_proj", r"\1attn.proj"),
    (r"self_attn\.out_proj", "attn.out_proj"),
    (r"(trunk.*)self_attn\.joined\.", r"\1attn.qkv."),
    (r"self_attn\.joined\.", "attn.in_proj_"),
    (r"(text.*)fc1", r"\1c_fc"),
    (r"(text.*)fc2", r"\1c_proj"),
    ("post_layernorm", "norm"),
    ("final_layer_norm", "ln_final"),
    (r"text\.head", "text.text_projection"),
    (r"trunk\.head", "trunk.attn_pool"),
    (r"attn_pool\.probe", "attn_pool.latent"),
    (r"attn_pool\.layernorm", "attn_pool.norm"),
    (r"attn_pool\.attention\.out_proj", "attn_pool.proj"),
]


class Clip:
    """`name` is a SigLIP B/16-224 hub name or folder, or open_clip's "architecture:pretrained"."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.name, self.hardware = name, hardware
        self._is_open_clip = ":" in name[2:] and not Path(name).expanduser().exists()
        self.has_patches = not self._is_open_clip
        self._weights = Weights(name, "clip", ("config.json", "tokenizer.json"))
        self._texts: dict[str, np.ndarray] = {}
        self._recent = cache.Recent[np.ndarray](8)

    @property
    def identity(self) -> str:
        return f"{self.weights_identity} {self.hardware.precision}"

    @staticmethod
    def caption(name: str) -> str:
        return f"a photo of a {name.replace('_', ' ')}."

    @cached_property
    def weights_identity(self) -> str:
        if not self._is_open_clip:
            return self._weights.identity
        architecture, pretrained = self.name.split(":", 1)
        if Path(pretrained).is_file():
            return f"{architecture}:{Weights(pretrained, 'clip').identity}"
        return self.name

    @cached_property
    def network(self) -> Any:
        import open_clip

        if self._is_open_clip:
            architecture, pretrained = self.name.split(":", 1)
            try:
                if not pretrained:
                    raise ValueError("without a pretrained tag the weights would be random")
                network = open_clip.create_model(architecture, pretrained=pretrained)
            except Exception as error:
                home = open_clip.get_pretrained_cfg(architecture, pretrained).get("hf_hub", "")
                raise ModelError(
                    f"Cannot get the CLIP model {self.name!r} ({type(error).__name__}). Download "
                    f"open_clip_model.safetensors of {home.rstrip('/') or 'that model'} elsewhere, "
                    f"and pass clip='{architecture}:FILE'."
                ) from error
            return network.eval().to(self.hardware.device)
        return _load_siglip(self._weights).eval().to(self.hardware.device)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (texts, width). Each text is cached on its own."""
        known = self._texts = self._texts if len(self._texts) < 20_000 else {}
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            vectors = cache.cached_rows("CLIP texts", self.identity, new, self._encode_texts)
            known.update(zip(new, vectors.astype(np.float32), strict=True))
        return np.stack([known[text] for text in texts])

    def crops(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """Unit vectors, float32 (crops, width), of uint8 (h, w, 3) pictures."""
        vectors = cache.cached_rows("CLIP crops", self.identity, list(crops), self._encode_crops)
        return vectors.astype(np.float32)

    def patches(self, photo: Photo) -> np.ndarray:
        """What each patch offers the pooling head: float32 (rows, columns, width).

        The mean of two views: tiles at the size that SigLIP was trained on, which see small
        objects, and the whole photo, which sees large ones and their context.
        """
        return self._recent.get(("values", photo.key), lambda: self._two_views(photo.pixels))

    def patch_similarity(self, photo: Photo, texts: Sequence[str]) -> np.ndarray:
        """Cosine similarity, (rows, columns, texts)."""
        vectors = self._recent.get(photo.key, lambda: self.finish_pooling(self.patches(photo)))
        return (torch.from_numpy(vectors) @ torch.from_numpy(self.texts(texts)).T).numpy()

    def _two_views(self, pixels: np.ndarray) -> np.ndarray:
        height, width = pixels.shape[:2]
        rows, columns = 2 + (height > 1.15 * width), 2 + (width > 1.15 * height)
        tiled = resize_photo(pixels, (_TILE * rows, _TILE * columns))
        tiles = self._views([t for row in np.vsplit(tiled, rows) for t in np.hsplit(row, columns)])
        close = np.vstack([np.hstack(list(row)) for row in np.split(tiles, rows)])
        whole = self._views([resize_photo(pixels, fit(pixels.shape, _WHOLE, 16))])
        batch = torch.tensor(whole).float().permute(0, 3, 1, 2)
        enlarged = functional.interpolate(batch, close.shape[:2], mode="bilinear")
        return ((torch.tensor(close) + enlarged[0].permute(1, 2, 0)) / 2).numpy()

    def _views(self, views: list[np.ndarray]) -> np.ndarray:
        return cache.cached_rows("CLIP patches", self.identity, views, self._encode_patches)

    @torch.inference_mode()
    def finish_pooling(self, values: np.ndarray) -> np.ndarray:
        """Turn averages of `patches`, (n, width), into unit vectors comparable with `texts`."""
        pool = self._trunk.attn_pool
        pooled = pool.proj(torch.tensor(values, dtype=torch.float32, device=self.hardware.device))
        return functional.normalize(pooled + pool.mlp(pool.norm(pooled)), dim=-1).cpu().numpy()

    @property
    def _trunk(self) -> Any:
        trunk = getattr(self.network.visual, "trunk", None)
        if getattr(trunk, "attn_pool", None) is None:
            raise ModelError(
                f"Guided proposals and calibrated selection need SigLIP, not {self.name!r}. "
                "Use it with proposals='grid' and selection='eq3'."
            )
        return trunk

    @cached_property
    def _tokenizer(self) -> Any:
        import open_clip
        import tokenizers

        if self._is_open_clip:
            return open_clip.get_tokenizer(self.name.split(":", 1)[0])
        tokenizer = tokenizers.Tokenizer.from_file(
            str(self._weights.path.parent / "tokenizer.json")
        )
        is_first_version = tokenizer.token_to_id("</s>") == 1  # which pads with its end token
        tokenizer.enable_padding(length=64, pad_id=1 if is_first_version else 0)
        tokenizer.enable_truncation(64)
        return lambda texts: torch.tensor([tokenizer.encode(text.lower()).ids for text in texts])

    @torch.inference_mode()
    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        tokens = self._tokenizer(texts).to(self.hardware.device)
        with self.hardware.autocast():
            return to_half(self.network.encode_text(tokens, normalize=True))

    def _batch(self, pixels: np.ndarray) -> torch.Tensor:
        config = self.network.visual.preprocess_cfg
        return self.hardware.batch(pixels, config["mean"], config["std"])

    @torch.inference_mode()
    def _encode_crops(self, crops: list[np.ndarray]) -> np.ndarray:
        height, width = np.broadcast_to(self.network.visual.image_size, 2).tolist()
        batch = self._batch(np.stack([resize_photo(crop, (height, width)) for crop in crops]))
        with self.hardware.autocast():
            return to_half(self.network.encode_image(batch, normalize=True))

    @torch.inference_mode()
    def _encode_patches(self, views: list[np.ndarray]) -> np.ndarray:
        trunk = self._trunk
        with self.hardware.autocast():
            grid = trunk.patch_embed.proj(self._batch(np.stack(views)))
            positions = trunk.pos_embed.mT.unflatten(2, trunk.patch_embed.grid_size)
            grid = grid + functional.interpolate(positions, grid.shape[2:], mode="bicubic")
            tokens = trunk.norm(trunk.blocks(grid.flatten(2).mT.contiguous()))
            values = trunk.attn_pool.kv(tokens).chunk(2, dim=-1)[1]
        return to_half(values.unflatten(1, grid.shape[2:]))


def _load_siglip(weights: Weights) -> Any:
    import open_clip

    state = weights.load()
    config = open_clip.get_model_config("ViT-B-16-SigLIP2")
    del config["custom_text"]
    config["vision_cfg"]["timm_model_pretrained"] = False
    try:
        state = _to_open_clip(state)
        config["text_cfg"]["vocab_size"] = len(state["text.token_embedding.weight"])
        with torch.device("meta"):
            network = open_clip.CustomTextCLIP(**config)
        network.load_state_dict(state, assign=True)
    except (KeyError, RuntimeError) as error:
        raise ModelError(
            f"clip={weights.name!r} is not a SigLIP B/16-224 checkpoint. Name other models "
            "as open_clip does, such as clip='ViT-B-16-quickgelu:openai'."
        ) from error
    for block in network.visual.trunk.blocks:
        block.mlp.act = torch.nn.GELU("tanh")  # as trained; timm's default is the exact form
    network.visual.trunk.attn_pool.mlp.act = torch.nn.GELU("tanh")
    network.visual.preprocess_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    return network


def _to_open_clip(state: State) -> State:
    for key in [key for key in state if ".q_proj." in key]:
        parts = [state.pop(key.replace("q_proj", f"{role}_proj")) for role in "qkv"]
        state[key.replace("q_proj", "joined")] = torch.cat(parts)
    for kind in ("weight", "bias"):
        joined = state.pop(f"vision_model.head.attention.in_proj_{kind}")
        width = len(joined) // 3
        state[f"vision_model.head.q.{kind}"] = joined[:width]
        state[f"vision_model.head.kv.{kind}"] = joined[width:]
    state = rename(state, _RENAMES)
    state["visual.trunk.pos_embed"] = state["visual.trunk.pos_embed"][None]
    return state | {name: state[name].squeeze() for name in ("logit_scale", "logit_bias")}
