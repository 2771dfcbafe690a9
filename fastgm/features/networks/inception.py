"""FID's Inception: TensorFlow's 2015 graph as torch-fidelity carries it, with TensorFlow 1's resizing."""

import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.features.networks import Network
from fastgm.features.networks.weights import read_tensors


def load_inception(place: Path | None, device: str, bfloat16: bool) -> Network:
    import torch
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

    if place is None:
        tensors = torch.hub.load_state_dict_from_url(URL_INCEPTION_V3, map_location="cpu", weights_only=True)
    else:
        tensors = read_tensors(place)
    # torch-fidelity would unpickle anything in a file, so it gets one that holds these tensors alone.
    torch.save(dict(tensors), checked := io.BytesIO())
    checked.seek(0)
    model = FeatureExtractorInceptionV3("inception", ["2048"], feature_extractor_weights_path=checked)
    model.to(device)

    def forward(images: list[Any]) -> Any:
        # The network does the resizing, so it takes one size at a time.
        runs = itertools.groupby(images, lambda image: image.shape)
        return torch.cat([model(torch.stack(list(run)).to(device))[0] for _, run in runs])

    # The Inception Score leaves the classifier's bias out.
    classifier = model.fc.weight.T.cpu().numpy()
    return Network(lambda image: torch.from_numpy(np.array(image)).permute(2, 0, 1), forward, classifier)
