"""Pictures as data URLs."""

import base64
import io

import numpy as np

LARGEST_LOSSLESS_SIDE = 48


def picture_url(pixels: np.ndarray) -> str:
    from PIL import Image

    picture = Image.fromarray(pixels)
    kind = "png" if max(picture.size) <= LARGEST_LOSSLESS_SIDE else "jpeg"
    picture.save(file := io.BytesIO(), kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
