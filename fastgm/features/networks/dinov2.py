"""DINOv2, as FD-DINOv2 uses it: bicubic to 224 x 224 with no crop, and the class token after the last norm.

It runs straight from the checkpoint, which spares the import of `transformers` and leaves the choice of
precision to each step: only the linear layers use bfloat16. A test holds it to `transformers`' model.
"""

import math
from pathlib import Path
from typing import Any

from fastgm.errors import InputError
from fastgm.features.networks import Network, normalized
from fastgm.features.networks.weights import read_tensors

SIDE, PATCH, HEAD_WIDTH, EPSILON = 224, 14, 64, 1e-6
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_dinov2(place: Path, device: str, bfloat16: bool, *, width: int) -> Network:
    import torch
    from PIL import Image
    from torch.nn import functional

    stored = read_tensors(place)
    token = stored.get("embeddings.cls_token")
    if token is None or token.shape[-1] != width or "embeddings.register_tokens" in stored:
        raise InputError(f"{place} is not a DINOv2 of width {width} as `transformers` saves it")
    depth = sum(key.endswith(".norm1.weight") for key in stored)
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    weights = {
        key: value.to(device, dtype if ".attention." in key or ".mlp." in key else torch.float32)
        for key, value in stored.items()
    }
    positions = _positions(weights["embeddings.position_embeddings"])

    def pair(name: str) -> tuple[Any, Any]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def linear(name: str, tokens: Any) -> Any:
        return functional.linear(tokens.to(dtype), *pair(name))

    def norm(name: str, tokens: Any) -> Any:
        return functional.layer_norm(tokens, (width,), *pair(name), EPSILON)

    def heads(name: str, tokens: Any) -> Any:
        return linear(name, tokens).float().unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)

    def block(name: str, tokens: Any, wanted: slice) -> Any:
        """The `wanted` tokens after one block."""
        normed = norm(f"{name}.norm1", tokens).to(dtype)
        attended = functional.scaled_dot_product_attention(
            heads(f"{name}.attention.attention.query", normed[:, wanted]),
            heads(f"{name}.attention.attention.key", normed),
            heads(f"{name}.attention.attention.value", normed),
        )
        change = linear(f"{name}.attention.output.dense", attended.transpose(1, 2).flatten(2))
        tokens = torch.addcmul(tokens[:, wanted], change, weights[f"{name}.layer_scale1.lambda1"])
        hidden = functional.gelu(linear(f"{name}.mlp.fc1", norm(f"{name}.norm2", tokens)))
        return torch.addcmul(
            tokens, linear(f"{name}.mlp.fc2", hidden), weights[f"{name}.layer_scale2.lambda1"]
        )

    def forward(images: list[Any]) -> Any:
        pixels = torch.stack(images).to(device)
        patches = functional.conv2d(pixels, *pair("embeddings.patch_embeddings.projection"), stride=PATCH)
        classes = weights["embeddings.cls_token"].expand(len(images), 1, width)
        tokens = torch.cat([classes, patches.flatten(2).transpose(1, 2)], dim=1) + positions
        for layer in range(depth):
            # Nothing reads the last block's patch tokens.
            tokens = block(f"encoder.layer.{layer}", tokens, slice(1 if layer == depth - 1 else None))
        return norm("layernorm", tokens[:, 0])

    def prepare(image: Any) -> Any:
        return normalized(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC), MEAN, DEVIATION)

    return Network(prepare, forward)


def _positions(trained: Any) -> Any:
    """The class token's position, and the trained grid of the patches' positions resized to ours."""
    import torch

    side = math.isqrt(trained.shape[1] - 1)
    grid = trained[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    grid = torch.nn.functional.interpolate(grid, size=(SIDE // PATCH,) * 2, mode="bicubic")
    return torch.cat([trained[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
