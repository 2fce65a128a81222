"""What PyTorch would call on a subclass is called, or refused by name."""

import pytest

import gradcore
from gradcore import nn, optim


def counter(lib):
    class Counter(lib.nn.Linear):
        seen = 0

        def get_extra_state(self):
            return {"seen": self.seen}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    return lib.nn.Sequential(lib.nn.ReLU(), Counter(1, 1))


def test_extra_state_comes_back_through_a_file(tmp_path, torch):
    saved, loaded = counter(gradcore), counter(gradcore)
    saved[1].seen = 7
    gradcore.save(saved.state_dict(), tmp_path / "state")
    loaded.load_state_dict(gradcore.load(tmp_path / "state"))
    assert loaded[1].seen == 7
    assert list(saved.state_dict()) == list(counter(torch).state_dict())


def test_extra_state_is_required_and_a_refusal_puts_it_back():
    model = counter(gradcore)
    state = model.state_dict()
    with pytest.raises(gradcore.StateError, match="bias has shape"):
        model.load_state_dict(state | {"1._extra_state": {"seen": 7}, "1.bias": gradcore.ones(2)})
    assert model[1].seen == 0
    del state["1._extra_state"]
    with pytest.raises(gradcore.StateError, match=r"1\._extra_state is missing"):
        model.load_state_dict(state)


def test_a_layer_may_save_and_load_in_its_own_way(torch):
    def run(lib):
        class Renamed(lib.nn.LayerNorm):
            def _save_to_state_dict(self, destination, prefix, keep_vars):
                super()._save_to_state_dict(destination, prefix, keep_vars)
                destination[prefix + "gamma"] = destination.pop(prefix + "weight") * 2

            def _load_from_state_dict(self, state, prefix, *rest):
                state[prefix + "weight"] = state.pop(prefix + "gamma") + 1
                super()._load_from_state_dict(state, prefix, *rest)
                self.total = self.weight.sum().item()

        class Stamped(lib.nn.Identity):
            def state_dict(self, *args, **options):
                state = super().state_dict(*args, **options)
                state[options["prefix"] + "stamp"] = lib.ones(1)
                return state

        model = lib.nn.Sequential(lib.nn.Sequential(Renamed(2)), Stamped())
        state = model.state_dict()
        return tuple(model.load_state_dict(state, strict=False)), list(state), model[0][0].total

    assert run(gradcore) == run(torch)


def test_an_error_in_a_layers_own_loading_changes_nothing():
    class Broken(nn.Identity):
        def _load_from_state_dict(self, *args):
            raise KeyError("mine")

    model = nn.Sequential(nn.LayerNorm(1), Broken())
    with pytest.raises(KeyError, match="mine"):
        model.load_state_dict({"0.weight": gradcore.zeros(1), "0.bias": gradcore.ones(1)})
    assert (model[0].weight.item(), model[0].bias.item()) == (1, 0)


def test_conversions_go_through_apply():
    class WithTable(nn.Module):
        table = gradcore.ones(1)

        def _apply(self, fn):
            self.table = fn(self.table)
            return super()._apply(fn)

    assert nn.Sequential(WithTable()).double()[0].table.dtype is gradcore.float64


@pytest.mark.parametrize(
    ("name", "sizes"), [("BatchNorm1d", (2,)), ("LayerNorm", (2,)), ("RMSNorm", (2,)), ("GroupNorm", (1, 2))]
)
def test_a_new_layer_calls_reset_parameters(name, sizes):
    kind = type("Zeroed", (getattr(nn, name),), {"reset_parameters": lambda self: nn.init.zeros_(self.weight)})
    assert kind(*sizes).weight.tolist() == [0, 0]


@pytest.mark.parametrize("layer", [lambda: nn.Linear(1, 1), lambda: nn.Conv1d(1, 1, 1)])
def test_reset_parameters_leaves_added_ones_alone(layer):
    layer = layer()
    layer.gain = nn.Parameter(gradcore.full((1,), 5.0))
    layer.reset_parameters()
    assert layer.gain.item() == 5


def test_a_convolution_goes_through_conv_forward():
    class Ones(nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, gradcore.ones_like(weight), None)

    assert Ones(1, 1, 2)(gradcore.ones(1, 1, 2)).item() == 2


def test_a_setting_holds_when_it_is_set_later():
    table, pool = nn.Embedding(2, 9), nn.MaxPool1d(2)
    table.max_norm, pool.return_indices = 0.5, True
    assert table(gradcore.tensor([1])).norm().item() == pytest.approx(0.5)
    assert pool(gradcore.tensor([[1.0, 2.0]]))[1].item() == 1


def test_optimizers_and_schedules_call_their_subclasses():
    calls = []

    class Upgraded(optim.SGD):
        def __setstate__(self, state):
            super().__setstate__(state)
            calls.append("__setstate__")

    class Halting(optim.lr_scheduler.ReduceLROnPlateau):
        def _is_better(self, metric, best):
            return False

        def _reduce_lr(self, epoch):
            calls.append(epoch)

    class Jumping(optim.lr_scheduler.StepLR):
        def _get_closed_form_lr(self):
            return [7.0]

    optimizer = Upgraded([gradcore.ones(1)])
    optimizer.load_state_dict(optimizer.state_dict())
    Halting(optimizer, patience=0).step(1.0)
    Jumping(optimizer, 1).step(3)
    assert (calls, optimizer.param_groups[0]["lr"]) == (["__setstate__", 1], 7)


@pytest.mark.parametrize(
    ("base", "method"),
    [
        (nn.Linear, "_call_impl"),
        (nn.Module, "named_modules"),
        (nn.Parameter, "__torch_function__"),
        (optim.AdamW, "_init_group"),
        (optim.lr_scheduler.OneCycleLR, "_anneal_func"),
    ],
)
def test_what_is_never_called_is_refused(base, method):
    with pytest.raises(gradcore.DTypeError, match=f"Mine defines {method}"):
        type("Mine", (base,), {method: lambda self: None})


def test_an_optimizer_with_its_own_step_may_have_any_helper():
    kind = type("Mine", (optim.AdamW,), {"step": lambda self: self._init_group(), "_init_group": lambda self: 3})
    assert kind([gradcore.ones(1)]).step() == 3
