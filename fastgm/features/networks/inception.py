"""FID's Inception: TensorFlow's 2015 graph as torch-fidelity carries it, with TensorFlow 1's resizing."""

import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.features.networks import Network
from fastgm.features.networks.weights import read_tensors

SIDE = 299


def load_inception(place: Path | None, device: Any, bfloat16: bool) -> Network:
    import torch
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3
    from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x

    if place is None:
        tensors = torch.hub.load_state_dict_from_url(URL_INCEPTION_V3, map_location="cpu", weights_only=True)
    else:
        tensors = read_tensors(place)
    # torch-fidelity would unpickle anything in a file, so it gets one that holds these tensors alone.
    torch.save(dict(tensors), checked := io.BytesIO())
    checked.seek(0)
    model = FeatureExtractorInceptionV3("inception", ["2048"], feature_extractor_weights_path=checked)

    # The model's own `forward` resizes, so it would take only one size at a time.
    *layers, _ = model.children()
    # On a CPU, convolutions are twice as fast with the channels last.
    layout = torch.channels_last if device.type == "cpu" else torch.contiguous_format
    pooled = torch.nn.Sequential(*layers)
    model.to(device, memory_format=layout)

    def resized(pixels: Any) -> Any:
        if pixels.shape[2:] == (SIDE, SIDE):
            return pixels.float()
        return interpolate_bilinear_2d_like_tensorflow1x(pixels.float(), (SIDE, SIDE), align_corners=False)

    def prepare(image: Any) -> Any:
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        # Whichever is smaller waits in memory: the image's bytes, or the resized floats.
        return pixels if image.width * image.height <= 4 * SIDE**2 else resized(pixels[None])[0]

    def forward(images: list[Any]) -> Any:
        runs = itertools.groupby(images, lambda image: (image.shape, image.dtype))
        pixels = torch.cat([resized(torch.stack(list(run)).to(device)) for _, run in runs])
        return pooled(((pixels - 128) / 128).contiguous(memory_format=layout)).flatten(1)

    # The Inception Score leaves the classifier's bias out.
    classifier = model.fc.weight.T.cpu().numpy()
    return Network(lambda images: list(map(prepare, images)), forward, classifier)
