"""SAM through segment-anything, run on just the photo's own patches.

The stock code enlarges every photo to 1024 px and pads it to a square. Here the photo takes the
top-left corner of that square at a smaller size, and the padding is never computed.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from afford_lib.encoders.hardware import Hardware, to_half
from afford_lib.encoders.weights import Weights, rename
from afford_lib.errors import ModelError
from afford_lib.storage import cache
from afford_lib.storage.images import Photo, fit, resize_photo

PATCH = 16
_ARCHITECTURES = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}
_RENAMES = [
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"\.point_embed\.", ".point_embeddings."),
    (
        r".*shared_(image_)?embedding.*",
        "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    ),
    ("upscale_conv1", "output_upscaling.0"),
    ("upscale_layer_norm", "output_upscaling.1"),
    ("upscale_conv2", "output_upscaling.3"),
    ("layer_norm", "norm"),
    (r"(mlps\.\d|prediction_head)\.layers\.0", r"\1.layers.1"),
    ("proj_in", "layers.0"),
    ("proj_out", "layers.2"),
]


class Sam:
    """`name` is a hub name, its folder, or an official .pth file."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.weights, self.hardware = Weights(name, "sam"), hardware

    @cached_property
    def network(self) -> Any:
        from segment_anything import sam_model_registry

        state = self.weights.load()
        if "vision_encoder.pos_embed" in state:
            state = rename(state, _RENAMES)
        try:
            build = sam_model_registry[_ARCHITECTURES[state["image_encoder.pos_embed"].shape[-1]]]
            network = build()
            network.load_state_dict(state, assign=True)
        except (KeyError, RuntimeError) as error:
            raise ModelError(f"sam={self.weights.name!r} is not a SAM checkpoint.") from error
        return network.eval().to(self.hardware.device)

    @property
    def identity(self) -> str:
        return f"{self.weights.identity} {self.hardware.precision}"

    def embed(self, photo: Photo, side: int) -> np.ndarray:
        """The costly step, once per photo: float16 (256, rows, columns)."""

        def encode() -> cache.Arrays:
            return self._encode(resize_photo(photo.pixels, fit(photo.pixels.shape, side, PATCH)))

        return cache.cached("SAM embeddings", (self.identity, photo.key, side), encode)["grid"]

    def decode(self, embedding: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Three masks for each of `points`, (n, 2) as x and y from 0 to 1.

        Returns logits (3n, 4 × rows, 4 × columns) and SAM's own IoU estimates (3n).
        """
        return self._prompt(embedding, points[:, None])

    def outline(self, embedding: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The logits of one mask for each of `boxes`, (n, 4) from 0 to 1."""
        return self._prompt(embedding, boxes.reshape(-1, 2, 2))[0]

    @torch.inference_mode()
    def _prompt(self, embedding: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`places` is (n, 1, 2) for points, and (n, 2, 2) for boxes."""
        network, device = self.network, self.hardware.device
        grid = torch.tensor(embedding, dtype=torch.float32, device=device)[None]
        rows, columns = grid.shape[2:]
        where = torch.tensor(places * (columns, rows) * PATCH, dtype=torch.float32, device=device)
        is_point, labels = places.shape[1] == 1, torch.ones(len(places), 1, device=device)
        prompts = ((where, labels), None) if is_point else (None, where.flatten(1))
        sparse, dense = network.prompt_encoder(*prompts, None)
        with self.hardware.autocast():
            logits, quality = network.mask_decoder(
                image_embeddings=grid,
                image_pe=self._positions[..., :rows, :columns],
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=dense[..., :rows, :columns],
                multimask_output=is_point,
            )
        return logits.flatten(0, 1).float().cpu().numpy(), quality.flatten().float().cpu().numpy()

    @cached_property
    def _positions(self) -> torch.Tensor:
        return self.network.prompt_encoder.get_dense_pe()

    @torch.inference_mode()
    def _encode(self, pixels: np.ndarray) -> cache.Arrays:
        encoder = self.network.image_encoder
        with self.hardware.autocast():
            grid = encoder.patch_embed(self.hardware.batch(pixels[None]))
            grid = grid + encoder.pos_embed[:, : grid.shape[1], : grid.shape[2]]
            for block in encoder.blocks:
                grid = grid + _attend(block.attn, block.norm1(grid), block.window_size)
                grid = grid + block.mlp(block.norm2(grid))
            return {"grid": to_half(encoder.neck(grid.permute(0, 3, 1, 2))[0])}


def _attend(attention: Any, grid: torch.Tensor, window: int) -> torch.Tensor:
    """SAM's attention over (1, rows, columns, width), fused, with no projection of padding."""
    from segment_anything.modeling.image_encoder import window_partition, window_unpartition

    size, qkv = grid.shape[1:3], attention.qkv(grid)
    if window:
        bias = attention.qkv.bias.to(qkv.dtype)  # what zero padding would have been projected to
        qkv, padded = window_partition(qkv - bias, window)
        qkv = qkv + bias
    rows, columns = qkv.shape[1:3]
    q, k, v = qkv.flatten(1, 2).unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    queries = q.unflatten(2, (rows, columns))
    by_row = torch.einsum("bnhwc,hkc->bnhwk", queries, _offsets(attention.rel_pos_h, rows))
    by_column = torch.einsum("bnhwc,wkc->bnhwk", queries, _offsets(attention.rel_pos_w, columns))
    relative = (by_row[..., None] + by_column[..., None, :]).flatten(4).flatten(2, 3)
    mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=relative.to(q.dtype))
    mixed = mixed.transpose(1, 2).flatten(2).unflatten(1, (rows, columns))
    return attention.proj(window_unpartition(mixed, window, padded, size) if window else mixed)


def _offsets(table: torch.Tensor, length: int) -> torch.Tensor:
    steps = torch.arange(length, device=table.device)
    return table[steps[:, None] - steps + len(table) // 2]
