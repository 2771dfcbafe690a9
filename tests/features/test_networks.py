"""Each recipe against an independent run: on tiny random networks, and on the small real ones."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image

import fastgm as gm
from fastgm.features.choose import choose_encoder, restore_encoder

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
TEXTS = ["A cat sat on the mat.", "No.", "one word after another " * 80]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def downloaded(repository):
    from fastgm.features.networks.weights import download

    try:
        return download(repository)
    except OSError as error:
        if os.environ.get("FASTGM_TEST_DATA"):
            raise
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def pixel_values(images, side, mean, deviation):
    resized = np.array([Image.fromarray(image).resize((side, side), Image.BICUBIC) for image in images])
    return torch.tensor((resized / 255 - mean) / deviation).permute(0, 3, 1, 2).float()


def errors(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)


def test_dinov2_is_the_class_token_of_the_uncropped_image():
    images = np.asarray(Image.effect_mandelbrot((96, 48), (-2, -1, 1, 1), 20).convert("RGB")) * np.uint8(
        [1, 2, 3]
    )
    images = np.stack([images, images[::-1, ::-1] // 2])
    model = transformers.Dinov2Model.from_pretrained(downloaded("facebook/dinov2-small"))
    expected = model(pixel_values(images, 224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])).pooler_output
    reduced = gm.extract_features(images, "dinov2-small")
    assert errors(reduced, expected).max() < 0.015
    with gm.config(precision="float64"):
        assert errors(gm.extract_features(images, "dinov2-small"), expected).max() < 1e-4


def test_local_weights_are_part_of_the_recipe(tmp_path, images, monkeypatch):
    config = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=2, mlp_ratio=1
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    first = gm.extract_features(images[:5], "dinov2-small", weights=tmp_path)
    state = (waiting := choose_encoder(images, weights=tmp_path)).state()
    assert str(tmp_path) not in str(state.settings["recipe"])
    with monkeypatch.context() as patch:
        # A copy gets the same bits, whatever else is in its batch.
        patch.setenv("FASTGM_CACHE_DIR", "off")
        again = gm.extract_features(images[[4, 2]], weights=tmp_path / "model.safetensors")
        assert np.array_equal(again, first[[4, 2]])

    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    assert errors(gm.extract_features(images[:1], weights=tmp_path), first[:1]) > 0.1
    with pytest.raises(gm.InputError, match="pass the same features and weights"):
        restore_encoder(state).open(images, "generated")
    with pytest.raises(gm.InputError, match="has changed since"):
        waiting.encode(waiting.open(images, "generated"))
    with pytest.raises(gm.InputError, match="not a DINOv2 of width 768"):
        gm.extract_features(images, "dinov2-base", weights=tmp_path)
    with pytest.raises(gm.InputError, match="device 'gpu' cannot be used"):
        gm.extract_features(images, weights=tmp_path, device="gpu")


def test_clip_takes_the_central_square(tmp_path, images, monkeypatch):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = {**sizes, "image_size": 336, "patch_size": 56}
    config = transformers.CLIPConfig(text_config=sizes, vision_config=vision, projection_dim=768)
    (model := transformers.CLIPModel(config).eval()).save_pretrained(tmp_path / "clip")
    mean, deviation = transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD
    pixels = pixel_values(images[:, :, 2:14], 336, mean, deviation)
    expected = model(input_ids=torch.tensor([[0]]), pixel_values=pixels).image_embeds
    torch.save(model.state_dict(), tmp_path / "clip.pt")
    monkeypatch.setattr("fastgm.features.networks.clip.ARCHITECTURE", {**vision, "projection_dim": 768})
    for weights in ("clip", "clip/model.safetensors", "clip.pt"):
        assert errors(gm.extract_features(images, "clip", weights=tmp_path / weights), expected).max() < 1e-5

    torch.save(
        {key: value for key, value in model.state_dict().items() if "fc1" not in key}, tmp_path / "clip.pt"
    )
    with pytest.raises(gm.InputError, match="lacks 2 of the network's weights"):
        gm.extract_features(images, "clip", weights=tmp_path / "clip.pt")


@pytest.fixture
def fidelity():
    return pytest.importorskip("torch_fidelity")


def random_inception(fidelity, monkeypatch):
    """The peer's network, with weights under which the image still matters at the last layer."""
    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: {})
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
        model = fidelity.FeatureExtractorInceptionV3("peer", ["2048", "logits_unbiased"], "unused")
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return model


def test_inception_gives_the_peers_features_and_logits(tmp_path, images, fidelity, monkeypatch):
    model = random_inception(fidelity, monkeypatch)
    torch.save(model.state_dict(), tmp_path / "inception.pth")
    mixed = [images[0], images[1, :9], images[2]]
    outputs = [model(torch.tensor(image).permute(2, 0, 1)[None]) for image in mixed]
    features, logits = (torch.cat(each) for each in zip(*outputs, strict=True))
    assert errors(features[:1].numpy(), features[2:]) > 0.01
    encoder = choose_encoder(mixed, "inception", weights=tmp_path / "inception.pth")
    rows = encoder.encode(encoder.open(mixed, "real"))
    assert errors(rows.read(0, 3), features).max() < 1e-5
    assert errors(encoder.logits(rows).read(0, 3), logits).max() < 1e-5


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["dinov2-small", "clip", "inception", "hf"])
def test_weights_are_never_unpickled(tmp_path, images, name, request):
    if name == "inception":
        request.getfixturevalue("fidelity")
    path = tmp_path / "pytorch_model.bin"
    path.write_bytes(pickle.dumps({"weight": Trap(tmp_path / "ran")}, protocol=2))
    if name == "hf":
        transformers.ViTConfig(num_hidden_layers=1).save_pretrained(tmp_path)
        transformers.ViTImageProcessorPil().save_pretrained(tmp_path)
    with pytest.raises(gm.InputError):
        gm.extract_features(
            images, *[f"hf:{tmp_path}" if name == "hf" else name], weights=None if name == "hf" else path
        )
    assert not (tmp_path / "ran").exists()


def test_an_own_image_model_uses_its_processor_and_no_untrained_pooler(tmp_path, images):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, image_size=32)).eval()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}, resample=3).save_pretrained(tmp_path)
    expected = model.vit(pixel_values(images, 32, 0.5, 0.5)).last_hidden_state[:, 0]
    assert errors(gm.extract_features(images, f"hf:{tmp_path}"), expected).max() < 1e-5


def one_at_a_time(folder, texts, most_tokens):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    options = {"truncation": True, "max_length": most_tokens, "return_tensors": "pt"}
    return [model(**tokenizer(text, **options)).last_hidden_state[0] for text in texts]


def test_minilm_is_the_unit_mean_of_256_tokens_at_most():
    folder = downloaded("sentence-transformers/all-MiniLM-L6-v2")
    means = torch.stack([states.mean(dim=0) for states in one_at_a_time(folder, [*TEXTS, ""], 256)])
    for features in ("minilm", f"hf:{folder}"):
        found = gm.extract_features([*TEXTS, ""], features)
        assert errors(found, means / means.norm(dim=1, keepdim=True)).max() < 1e-4


def test_gpt2_is_the_last_real_token():
    states = one_at_a_time(downloaded("openai-community/gpt2"), [*TEXTS[:2], "<|endoftext|>"], 1024)
    for features in ("gpt2", "hf:openai-community/gpt2"):
        found = gm.extract_features([*TEXTS[:2], ""], features)
        assert errors(found, torch.stack([each[-1] for each in states])).max() < 1e-4


def test_a_model_without_its_tokenizer_is_refused(tmp_path):
    config = transformers.T5Config(d_model=8, d_ff=8, d_kv=2, num_layers=1, num_heads=2, vocab_size=200)
    transformers.T5Model(config).save_pretrained(tmp_path)
    with pytest.raises(gm.InputError, match="has no tokenizer"):
        gm.extract_features(TEXTS, f"hf:{tmp_path}")


def test_only_the_beginning_of_a_long_text_is_tokenized():
    folder = downloaded("sentence-transformers/all-MiniLM-L6-v2")
    # The second has too few tokens before the cut, and the third has no space to cut at.
    texts = ["unbelievably long, isn't it? " * 2000, " " * 3000 + "a b c " * 200, "猫が座った。" * 600]
    means = torch.stack([states.mean(dim=0) for states in one_at_a_time(folder, texts, 256)])
    assert errors(gm.extract_features(texts, "minilm"), means / means.norm(dim=1, keepdim=True)).max() < 1e-4
