"""Any `transformers` image model, after its own image processor."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastgm.features.networks import Network
from fastgm.features.networks.weights import pretrained, quiet_transformers


def load_vision_model(place: Path, device: Any, bfloat16: bool) -> Network:
    """The features are the projection if there is one, else the trained pooler's, else the first token."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    with quiet_transformers():
        # Pillow's resizing, so that the features do not depend on whether torchvision is installed.
        processor = AutoImageProcessor.from_pretrained(place, backend="pil", trust_remote_code=False)
    model, lacks_pooler = pretrained(AutoModel, place)
    run = getattr(model.to(device), "get_image_features", model)

    def forward(images: list[Any]) -> Any:
        if len({image.shape for image in images}) > 1:
            return torch.cat([forward([image]) for image in images])
        output = run(pixel_values=torch.cat(images).to(device))
        if not lacks_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))

    def prepare(images: Iterable[Any]) -> list[Any]:
        return [processor(image, return_tensors="pt")["pixel_values"] for image in images]

    return Network(prepare, forward)
