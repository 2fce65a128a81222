import contextlib
import math
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy

import gradcore
from tests import needs


def test_nested_state_comes_back_whole(tmp_path, device):
    plain = {0: (0.9, -math.inf), "a": {"b": [None, True, 2**70, "é"]}, "dict": {"tensor": "x"}}
    tensors = {"a.b": gradcore.arange(6, device=device).view(2, 3).T, "a": {"b": gradcore.tensor(1.5)}}
    gradcore.save({"plain": plain, **tensors}, tmp_path / "state")
    loaded = gradcore.load(tmp_path / "state", map_location=device)
    assert loaded["plain"] == plain
    assert (loaded["a.b"].tolist(), loaded["a.b"].device) == ([[0, 3], [1, 4], [2, 5]], device)
    assert (loaded["a"]["b"].shape, loaded["a"]["b"].item()) == ((), 1.5)


def test_a_flat_state_is_a_plain_safetensors_file(tmp_path):
    gradcore.save({"0.weight": gradcore.ones(2)}, tmp_path / "ours")
    assert safetensors.numpy.load_file(tmp_path / "ours")["0.weight"].tolist() == [1, 1]
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "theirs")
    assert gradcore.load(tmp_path / "theirs")["w"].tolist() == [1, 1]


def test_pickles_and_damaged_files_are_refused(tmp_path):
    gradcore.save({"w": gradcore.ones(100)}, tmp_path / "whole")
    whole = (tmp_path / "whole").read_bytes()
    for content in (pickle.dumps({"w": 1}), whole[:-8], whole[:-8] + bytes(8), whole.replace(b"F32", b"I32"), b""):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(gradcore.DataError, match="bad"):
            gradcore.load(tmp_path / "bad")


def test_equal_states_give_equal_files(tmp_path):
    for n in range(12):
        gradcore.save({"w": gradcore.ones(2), "empty": gradcore.ones(0, 3), "epoch": 1}, tmp_path / str(n))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    gradcore.save({"epoch": 1}, tmp_path / "state")
    with pytest.raises(gradcore.DTypeError, match=r"model.*state_dict"):
        gradcore.save({"model": lambda x: x}, tmp_path / "state")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        gradcore.save({"epoch": 2}, tmp_path / "state")
    assert (gradcore.load(tmp_path / "state"), os.listdir(tmp_path)) == ({"epoch": 1}, ["state"])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions or pipes")
def test_saving_keeps_a_file_private_and_a_pipe_a_pipe(tmp_path):
    (private := tmp_path / "private").touch(0o640)
    gradcore.save(1, private)
    assert private.stat().st_mode & 0o777 == 0o640

    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        gradcore.save(2, pipe)
        assert (gradcore.load(reader), pipe.is_fifo()) == (2, True)


def test_a_missing_folder_is_reported_by_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        gradcore.save(1, path := tmp_path / "absent" / "state")
    assert raised.value.filename == str(path)


def test_no_flipped_bit_changes_what_is_loaded(tmp_path):
    gradcore.save({"w": gradcore.ones(2), "epoch": 3}, tmp_path / "whole")
    whole, harmless = (tmp_path / "whole").read_bytes(), []
    for bit in range(8 * len(whole)):
        (tmp_path / "bad").write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        with contextlib.suppress(gradcore.DataError):
            harmless.append(repr(gradcore.load(tmp_path / "bad")))
    assert set(harmless) <= {repr(gradcore.load(tmp_path / "whole"))}


def test_narrow_floats_load_with_their_values(tmp_path, torch):
    values = torch.tensor([[1.5, -3e-5], [math.inf, 300.0]])
    theirs = {"brain": values.bfloat16(), "half": values.half(), "one": values[0, 0].bfloat16(), "count": torch.ones(1)}
    needs.module("safetensors.torch").save_file(theirs, tmp_path / "theirs")
    loaded = gradcore.load(tmp_path / "theirs")
    assert {name: (f"torch.{x.dtype.name}", x.tolist()) for name, x in loaded.items()} == {
        name: (str(x.dtype), x.tolist()) for name, x in theirs.items()
    }
    gradcore.save(loaded, tmp_path / "ours")
    torch.testing.assert_close(needs.module("safetensors.torch").load_file(tmp_path / "ours"), theirs, rtol=0, atol=0)


def test_a_dtype_that_cannot_be_read_is_named(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(2, np.uint64)}, tmp_path / "theirs")
    with pytest.raises(gradcore.DataError, match="'w' as U64"):
        gradcore.load(tmp_path / "theirs")


def test_a_loaded_tensor_is_still_trained_and_tied(tmp_path):
    weight, free = gradcore.nn.Parameter(gradcore.ones(2)), gradcore.ones(2, requires_grad=True)
    gradcore.save([weight, weight.detach(), free], tmp_path / "state")
    weight, tied, free = gradcore.load(tmp_path / "state")
    assert [type(x) is gradcore.nn.Parameter for x in (weight, tied, free)] == [True, False, False]
    assert [x.requires_grad for x in (weight, tied, free)] == [True, False, True]
    tied.add_(1)
    assert (weight.tolist(), free.tolist()) == ([2, 2], [1, 1])
