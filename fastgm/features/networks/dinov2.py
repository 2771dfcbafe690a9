"""DINOv2, as FD-DINOv2 uses it: bicubic to 224 x 224 with no crop, and the class token after the last norm.

It runs straight from the checkpoint, which spares the import of `transformers` and leaves the choice of
precision to each step: only the large products use bfloat16. A test holds it to `transformers`' model.
"""

import math
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.errors import InputError
from fastgm.features.networks import Network, normalized
from fastgm.features.networks.weights import read_tensors

SIDE, PATCH, HEAD_WIDTH, EPSILON = 224, 14, 64, 1e-6
# Any common part gives the same sum, so the mean of some tokens will do. Seven spreads them over the grid.
SAMPLED_EVERY = 7
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_dinov2(place: Path, device: Any, bfloat16: bool, *, width: int) -> Network:
    import torch
    from PIL import Image
    from torch.nn import functional

    stored = read_tensors(place)
    token = stored.get("embeddings.cls_token")
    if token is None or token.shape[-1] != width or "embeddings.register_tokens" in stored:
        raise InputError(f"{place} is not a DINOv2 of width {width} as `transformers` saves it")
    depth = sum(key.endswith(".norm1.weight") for key in stored)
    weights = {key: value.to(device, torch.float32) for key, value in stored.items()}
    positions = _positions(weights["embeddings.position_embeddings"])
    rounded = {key: _roundings(value) for key, value in weights.items() if bfloat16 and value.ndim == 2}

    own = threading.local()

    def buffer(use: str, shape: tuple[int, ...], dtype: Any) -> Any:
        """This thread's. Fresh tensors of this size cost a sixth of the time in page faults."""
        key = f"{use} {tuple(shape)}"
        if key not in vars(own):
            vars(own)[key] = torch.empty(shape, dtype=dtype, device=device)
        return vars(own)[key]

    def pair(name: str) -> tuple[Any, Any]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def linear(tokens: Any, *names: str) -> list[Any]:
        """Each named layer's output, in float32. It overwrites `tokens`, and a like layer's last output."""
        if not bfloat16 or tokens.shape[1] == 1:
            return [functional.linear(tokens, *pair(name)) for name in names]
        # An image's tokens share a large common part. Rounding it would shift all images' features alike,
        # and KID with them. So it and the class token stay in float32, and only the rest is rounded.
        common = tokens[:, 1::SAMPLED_EVERY].mean(dim=1, keepdim=True)
        exact = torch.cat([tokens[:, :1], common], dim=1)
        patches = _alternating(tokens.sub_(common))
        rest = buffer("rest", patches.shape, torch.bfloat16).copy_(patches)
        outputs = []
        for name in names:
            of_class, of_common = functional.linear(exact, *pair(name)).split(1, dim=1)
            product = buffer("product", (*rest.shape[:-1], of_class.shape[-1]), torch.bfloat16)
            for half, weight in enumerate(rounded[f"{name}.weight"]):
                torch.matmul(rest[half], weight.T, out=product[half])
            output = buffer(name.rpartition(".")[2], (*tokens.shape[:-1], of_class.shape[-1]), torch.float32)
            _alternating(output).copy_(product).add_(of_common)
            output[:, :1] = of_class
            outputs.append(output)
        return outputs

    def norm(name: str, tokens: Any) -> Any:
        return functional.layer_norm(tokens, (width,), *pair(name), EPSILON)

    def block(name: str, tokens: Any, wanted: slice) -> Any:
        """The `wanted` tokens after one block."""
        parts = [f"{name}.attention.attention.{part}" for part in ("query", "key", "value")]
        query, key, value = (
            part.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for part in linear(norm(f"{name}.norm1", tokens), *parts)
        )
        attended = functional.scaled_dot_product_attention(query[:, :, wanted], key, value)
        [change] = linear(attended.transpose(1, 2).flatten(2), f"{name}.attention.output.dense")
        tokens = torch.addcmul(tokens[:, wanted], change, weights[f"{name}.layer_scale1.lambda1"])
        [hidden] = linear(norm(f"{name}.norm2", tokens), f"{name}.mlp.fc1")
        [change] = linear(torch.ops.aten.gelu_(hidden), f"{name}.mlp.fc2")
        return tokens.addcmul_(change, weights[f"{name}.layer_scale2.lambda1"])

    def forward(images: list[Any]) -> Any:
        pixels = normalized(images, device, MEAN, DEVIATION)
        patches = functional.conv2d(pixels, *pair("embeddings.patch_embeddings.projection"), stride=PATCH)
        classes = weights["embeddings.cls_token"].expand(len(images), 1, width)
        tokens = torch.cat([classes, patches.flatten(2).transpose(1, 2)], dim=1) + positions
        for layer in range(depth):
            # Nothing reads the last block's patch tokens.
            tokens = block(f"encoder.layer.{layer}", tokens, slice(1 if layer == depth - 1 else None))
        return norm("layernorm", tokens[:, 0])

    def prepare(images: Iterable[Any]) -> list[np.ndarray]:
        return [np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for image in images]

    return Network(prepare, forward)


def _roundings(weight: Any) -> tuple[Any, Any]:
    """Two bfloat16 copies, whose mean has half the error of one. Alternate patches use each."""
    first = weight.bfloat16()
    return first, (2 * weight - first).bfloat16()


def _alternating(tokens: Any) -> Any:
    """A view of the even patches and the odd ones, as (2, image, patch, feature)."""
    return tokens[:, 1:].unflatten(1, (-1, 2)).permute(2, 0, 1, 3)


def _positions(trained: Any) -> Any:
    """The class token's position, and the trained grid of the patches' positions resized to ours."""
    import torch

    side = math.isqrt(trained.shape[1] - 1)
    grid = trained[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    grid = torch.nn.functional.interpolate(grid, size=(SIDE // PATCH,) * 2, mode="bicubic")
    return torch.cat([trained[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
