"""Attention between channels (Zamir et al., Restormer, 2022), as SCTNet and AFUNet use it between frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv, to_nchw, to_nhwc
from hdrbench.zoo.network import GlobalFeatureCache


class ChannelAttention(nn.Module):
    """Mixes the channels of one feature map by their cosine similarity to the channels of another."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.temperature = nn.Parameter(torch.ones(head_count, 1, 1))
        self.q, self.k, self.v, self.project_out = (build_conv(width, width, 1, bias=False) for _ in range(4))
        self.attention_cache = GlobalFeatureCache()

    def forward(self, query_source: Tensor, key_value_source: Tensor) -> Tensor:
        """Map two feature maps (B, H, W, C) to one of the same shape."""
        query = self._project_heads(self.q, query_source)
        key = self._project_heads(self.k, key_value_source)
        value = self._project_heads(self.v, key_value_source)
        similarity = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).transpose(2, 3)
        attention = self.attention_cache((similarity * self.temperature).softmax(-1))
        return to_nhwc(self.project_out((attention @ value).reshape(to_nchw(query_source).shape)))

    def _project_heads(self, projection: nn.Module, features: Tensor) -> Tensor:
        """Return (B, heads, C / heads, H * W)."""
        heads: Tensor = projection(to_nchw(features)).flatten(2).unflatten(1, (self.head_count, -1))
        return heads.contiguous()
