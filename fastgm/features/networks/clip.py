"""CLIP, as CMMD uses it: the central square, bicubic to 336, and the projection at unit length."""

from pathlib import Path
from typing import Any

import numpy as np

from fastgm.features.networks import Network, normalized
from fastgm.features.networks.weights import pretrained

MEAN, DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
# ViT-L/14 at 336 pixels, for a file of weights that comes without its config.json.
ARCHITECTURE: dict[str, Any] = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 336,
    "patch_size": 14,
    "projection_dim": 768,
    "hidden_act": "quick_gelu",
}


def load_clip(place: Path, device: Any, bfloat16: bool) -> Network:
    import torch
    from PIL import Image
    from transformers import AutoConfig, CLIPVisionConfig, CLIPVisionModelWithProjection

    folder = place if place.is_dir() else place.parent
    if (folder / "config.json").exists():
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config = getattr(whole, "vision_config", whole)
        # A whole CLIP's own value is the one that its weights have.
        config.projection_dim = whole.projection_dim
    else:
        config = CLIPVisionConfig(**ARCHITECTURE)
    model, _ = pretrained(CLIPVisionModelWithProjection, place, config)
    model.to(device)

    def prepare(image: Any) -> np.ndarray:
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        square = image.crop((left, top, left + side, top + side))
        return np.asarray(square.resize((config.image_size,) * 2, Image.Resampling.BICUBIC))

    def forward(images: list[Any]) -> Any:
        pixels = normalized(images, device, MEAN, DEVIATION)
        return torch.nn.functional.normalize(model(pixel_values=pixels).image_embeds)

    return Network(lambda images: list(map(prepare, images)), forward)
