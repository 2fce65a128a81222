"""Open files, whole models, and the files that PyTorch writes. None of them gets to run code."""

import argparse
import collections
import dataclasses
import enum
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.serialization import safe_globals, structure
from gradcore.utils.data import TensorDataset


def again(value, **options):
    gradcore.save(value, file := io.BytesIO())
    file.seek(0)
    return gradcore.load(file, **options)


@dataclasses.dataclass
class Settings:
    width: int


class Size(enum.Enum):
    SMALL = 1


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.activation = nn.Linear(2, 2), nn.Linear(2, 2), nn.functional.gelu
        self.last.weight, self.once_more = self.first.weight, self.first
        self.norm = nn.BatchNorm1d(2)

    def forward(self, x):
        return self.last(self.activation(self.norm(self.first(x))))


def test_an_open_file_is_written_and_read(tmp_path):
    gradcore.save(np.arange(3.0), left_open := (tmp_path / "data.pt").open("wb"))
    with left_open, (tmp_path / "data.pt").open("rb") as file:
        assert gradcore.load(file).tolist() == [0, 1, 2]
    with (tmp_path / "data.pt").open() as text, pytest.raises(gradcore.DTypeError, match='"rb"'):
        gradcore.load(text)


def test_what_checkpoints_hold_comes_back():
    values = [gradcore.float64, gradcore.device("cpu"), Path("a/b"), b"\xff", range(1, 9, 2), {1, 2}, frozenset("a")]
    values += [collections.deque([1], 5), argparse.Namespace(lr=0.1)]
    assert again(values) == values
    assert again(np.random.RandomState(0).get_state())[1].dtype == np.uint32


@pytest.mark.parametrize("writer", ["gradcore", "torch"])
def test_histories_counts_and_names_of_classes_keep_their_kind(writer, request):
    names = np.array([["cat", "é"], ["", "dog"]])
    saved = [collections.defaultdict(list, loss=[1]), collections.Counter("aab"), names, names.astype(object).T]
    (gradcore if writer == "gradcore" else request.getfixturevalue("torch")).save(saved, file := io.BytesIO())
    history, counts, *arrays = gradcore.load(io.BytesIO(file.getvalue()))
    assert (history["loss"], history["new"], counts.most_common(1)) == ([1], [], [("a", 2)])
    assert [(x.dtype, x.tolist()) for x in arrays] == [(x.dtype, x.tolist()) for x in saved[2:]]


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_whole_optimizer_and_data_set_go_on_when_that_is_allowed(steps_before):
    def train(steps, model, optimizer, schedule, rows):
        for _ in range(steps):
            optimizer.zero_grad()
            model(*rows[0]).square().sum().backward()
            optimizer.step()
            schedule.step()
        return model.weight.tolist()

    optimizer = optim.Adam((model := nn.Linear(2, 2)).parameters(), 0.1)
    parts = model, optimizer, optim.lr_scheduler.StepLR(optimizer, 3), TensorDataset(gradcore.ones(1, 2))
    train(steps_before, *parts)
    with pytest.raises(gradcore.DataError, match="weights_only=False allows optimizers"):
        again(parts)
    assert train(4, *again(parts, weights_only=False)) == train(4, *parts)


def test_a_whole_model_comes_back_with_its_ties_and_modes():
    model, x = Tied(), gradcore.randn(4, 2)
    model(x)
    loaded = again(model.eval())
    assert type(loaded) is Tied and loaded(x).equal(model(x)) and not loaded.norm.training
    assert loaded.last.weight is loaded.first.weight and loaded.once_more is loaded.first
    assert list(loaded.state_dict()) == list(model.state_dict())


def test_other_classes_need_permission():
    saved = [Settings(3), Size.SMALL]
    with safe_globals([Settings, Size]):
        assert again(saved) == saved
    with pytest.raises(gradcore.DataError, match=r"Settings, which is not known to be safe"):
        again(saved)
    assert again(saved, weights_only=False) == saved


@pytest.mark.parametrize("name", ["os:makedirs", "subprocess:Popen", "gradcore.nn.module:textwrap.indent", "this:s"])
def test_a_file_cannot_reach_a_library_or_import_one(name, monkeypatch, capsys):
    monkeypatch.setattr(structure, "name_of", lambda thing: name)
    with pytest.raises(gradcore.DataError, match=r"not known to be safe|imports nothing"):
        again(again, weights_only=False)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("archived", [True, False])
def test_a_pickle_is_never_run(tmp_path, archived):
    class Harmful:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with (tmp_path / "bad.pt").open("wb") as file:
        if archived:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("bad/data.pkl", pickle.dumps({"w": Harmful()}, 2))
        else:
            pickle.dump(Harmful(), file)
    with pytest.raises(gradcore.DataError, match="never runs"):
        gradcore.load(tmp_path / "bad.pt", weights_only=False)
    assert os.listdir(tmp_path) == ["bad.pt"]


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}], ids=str)
def test_pytorchs_files_are_read(tmp_path, torch, options):
    whole = torch.arange(24.0).view(2, 3, 4)
    tensors = {"whole": whole, "row": whole[1], "turned": whole.permute(2, 0, 1), "gaps": whole[:, ::2, 1:]}
    tensors |= {"one": whole[1, 1, 1], "wide": whole[0, 0].expand(2, 4), "none": torch.ones(0, 2), "mask": whole > 3}
    tensors |= {str(dtype): whole.to(dtype) / 1 for dtype in (torch.half, torch.bfloat16, torch.double)}
    tensors |= {"count": torch.tensor(2**40), "buffer": torch.nn.Buffer(torch.ones(1))}
    plain = {"args": argparse.Namespace(out=Path("a")), "best": np.float64(0.5), "seen": {1}, "size": whole.shape}
    array = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    saved = [tensors, plain, array, torch.nn.Parameter(torch.ones(2)), torch.float64]
    torch.save(saved, tmp_path / "theirs.pt", **options)

    ours, values, our_array, parameter, dtype = gradcore.load(tmp_path / "theirs.pt", lambda storage, place: storage)

    def described(tensors):
        return {name: (str(x.dtype).partition(".")[2], tuple(x.shape), x.tolist()) for name, x in tensors.items()}

    assert described(ours) == described(tensors)
    assert (values, our_array.tolist(), dtype) == (plain, array.tolist(), gradcore.float64)
    assert type(parameter) is nn.Parameter and parameter.requires_grad
    ours["row"].zero_()
    assert ours["whole"][1].sum().item() == 0


def test_training_goes_on_from_pytorchs_checkpoint(tmp_path, torch):
    def trained(library, state=None):
        model = library.nn.Sequential(library.nn.Linear(2, 3), library.nn.LayerNorm(3))
        optimizer = library.optim.Adam(model.parameters(), 0.1)
        for part, saved in zip((model, optimizer), state or (), strict=False):
            part.load_state_dict(saved)
        model(library.eye(2)).exp().sum().backward()
        optimizer.step()
        return model.state_dict(), optimizer.state_dict()

    torch.save(trained(torch), file := tmp_path / "checkpoint.pt")
    ours, theirs = (trained(library, library.load(file))[0]["0.weight"].numpy() for library in (gradcore, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_pytorchs_models_and_damaged_files_are_refused(tmp_path, torch):
    torch.save(torch.nn.ReLU(), file := tmp_path / "bad.pt")
    with pytest.raises(gradcore.DataError, match=r"ReLU.*state_dict"):
        gradcore.load(file)
    for archived in (True, False):
        torch.save(torch.ones(100), file, _use_new_zipfile_serialization=archived)
        whole = file.read_bytes()
        for length in range(1, len(whole) - 22, 37):
            file.write_bytes(whole[:length])
            with pytest.raises(gradcore.DataError, match="bad"):
                gradcore.load(file)


def test_a_file_that_cannot_be_read_is_told_apart(tmp_path, torch):
    for tensor in (torch.eye(2).to_sparse(), torch.ones(1, dtype=torch.cfloat)):
        torch.save(tensor, file := tmp_path / "weights.pt")
        with pytest.raises(gradcore.DataError, match="a kind that gradcore lacks"):
            gradcore.load(file)
    torch.save(torch.ones(1), file)
    content = bytearray(file.read_bytes())
    content[content.index(b"PK\x01\x02") + 8] ^= 1  # The first member's flag for encryption.
    for bad, message in ((content, "damaged"), (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")):
        with pytest.raises(gradcore.DataError, match=message):
            gradcore.load(io.BytesIO(bad))
