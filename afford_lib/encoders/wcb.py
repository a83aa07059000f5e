"""Weighted Context Broadcasting (§4.3), the paper's change to a frozen ViT."""

import torch
from torch import Tensor


def broadcast_context(tokens: Tensor, beta: float) -> Tensor:
    """Mix each of (batch, tokens, width) with the mean token (Eq. 4); beta = 1 changes nothing."""
    return tokens if beta == 1 else torch.lerp(tokens.mean(dim=1, keepdim=True), tokens, beta)
