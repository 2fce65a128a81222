"""Pretrained weights, and the two examples that fine-tune them. The slow tests download from the Hugging Face hub."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gradcore
from examples import finetune_resnet
from gradcore import DataError, models
from tests import needs
from tests.vision.files import noise, write_pictures

RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"


def from_hub(source, *names):
    needs.module("huggingface_hub")
    try:
        return [models.pretrained_file(source, name) for name in names]
    except DataError as error:
        return needs.missing("hub", str(error))


def resnet_in_pytorch(torch, state, x):
    """What a file's keys mean to timm and torchvision, in evaluation."""
    F = torch.nn.functional

    def layer(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        statistics = (state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in [f"layer{stage}.{n}." for stage in range(1, 5) for n in range(2)]:
        halves = f"{block}downsample.0.weight" in state
        y = layer(layer(x, f"{block}conv1", f"{block}bn1", 1 + halves).relu(), f"{block}conv2", f"{block}bn2")
        x = (y + (layer(x, f"{block}downsample.0", f"{block}downsample.1", 2) if halves else x)).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.slow
def test_resnet_gives_pytorchs_outputs(torch):
    state = needs.module("safetensors.torch").load_file(*from_hub(RESNET, "model.safetensors"))
    x = np.random.default_rng(0).normal(size=(2, 3, 75, 96)).astype("float32")
    with gradcore.no_grad():
        actual = models.resnet(18, pretrained=RESNET).eval()(gradcore.tensor(x)).numpy()
    np.testing.assert_allclose(actual, resnet_in_pytorch(torch, state, torch.tensor(x)), atol=1e-4)


@pytest.mark.slow
def test_the_resnet_example_learns(tmp_path, capsys, eagerly):
    from_hub(RESNET, "model.safetensors")
    photos = noise(20, 3, 40, 48) // 4
    photos[::2, 0, ::4] += 150
    photos[1::2, 2, :, ::4] += 150
    write_pictures(tmp_path, photos, ["rows", "columns"] * 10)
    out = tmp_path / "tuned.safetensors"
    finetune_resnet.main(f"--data {tmp_path} --out {out} --image-size 40 --batch-size 8 --epochs 6".split())
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses[-1] < losses[0] / 2
    assert models.resnet(18, 2, pretrained=out).fc.bias.tolist() == gradcore.load(out)["fc.bias"].tolist()


@pytest.mark.slow
def test_the_gpt2_example_learns_and_gives_pytorchs_outputs(torch, tmp_path, capsys, monkeypatch, eagerly):
    transformers = needs.module("transformers")
    from_hub(GPT2, "model.safetensors", "config.json", "tokenizer.json")
    monkeypatch.syspath_prepend(Path(finetune_resnet.__file__).parent)
    example, text, out = importlib.import_module("finetune_gpt2"), tmp_path / "text", tmp_path / "tuned"
    text.write_text("The tape is replayed, and the arena is rewound. " * 20, "utf-8")
    example.main(f"--data {text} --out {out} --steps 2 --batch-size 1 --context 12 --sample 2 --prompt The".split())
    printed = capsys.readouterr().out
    before, after = map(float, re.findall(r"held-out (\S+)", printed))
    assert after < before - 0.5
    assert "\nThe" in printed

    tokens = np.random.default_rng(0).integers(50_000, size=(2, 9))
    for source in (GPT2, str(out)):
        with gradcore.no_grad(), torch.no_grad():
            actual = example.load_model(source).eval()(gradcore.tensor(tokens)).numpy()
            peer = transformers.GPT2LMHeadModel.from_pretrained(source, use_kernels=False)
            expected = peer.eval()(torch.tensor(tokens)).logits
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    gradcore.save(models.resnet(18, 3).state_dict(), folder / "model.safetensors")
    return folder


def test_other_classes_get_a_new_last_layer_and_grey_the_same_first(weights):
    state, network = gradcore.load(weights / "model.safetensors"), models.resnet(18, 5, 1, pretrained=weights)
    assert network.fc.weight.shape == (5, 512)
    assert gradcore.equal(network.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])
    assert gradcore.allclose(network.conv1.weight, state["conv1.weight"].sum(1, keepdim=True))


def test_weights_of_another_depth_are_refused(weights):
    with pytest.raises(DataError, match=r"another depth or kind: .*layer1\.2"):
        models.resnet(34, pretrained=weights)


@pytest.mark.parametrize(
    ("source", "message"),
    [(".", "has no model.safetensors"), ("./absent", "not a folder, nor a name"), (RESNET, r"gradcore\[pretrained\]")],
)
def test_a_source_that_cannot_be_used_is_explained(source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(DataError, match=message):
        models.pretrained_file(source)
