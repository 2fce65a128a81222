"""Tensor is one ordinary class, although the core and the ops each write a part of it."""

import copy
import inspect
import pickle

import gradcore
from gradcore import nn


def test_every_way_of_making_a_tensor_gives_the_public_class():
    x = gradcore.ones(2, requires_grad=True)
    x.sum().backward()
    made = [x, x + 1, x[0], x.grad, x.detach(), gradcore.Tensor(2), gradcore.Arena().zeros(2), copy.deepcopy(x)]
    assert {type(each) for each in made} == {gradcore.Tensor}


def test_subclasses_have_the_methods_and_their_results_are_plain():
    class Tagged(gradcore.Tensor):
        pass

    for x in (Tagged([1.0, 2.0]), nn.Parameter(gradcore.tensor([1.0, 2.0]))):
        assert isinstance(x, gradcore.Tensor)
        assert (type(x.sum()), x.sum().item()) == (gradcore.Tensor, 3)


def test_a_method_is_its_function_and_the_in_place_form_has_its_signature():
    assert gradcore.Tensor.sum is gradcore.sum.__wrapped__
    assert inspect.signature(gradcore.Tensor.add_) == inspect.signature(gradcore.add)


def test_pickles_that_name_the_class_in_the_core_still_load():
    current = pickle.dumps(gradcore.tensor([1.0, 2.0]), protocol=2)
    released = current.replace(b"cgradcore\nTensor\n", b"cgradcore.core.tensor\nTensor\n")
    assert released != current and b"cgradcore.core.tensor\n_restored\n" in released
    x = pickle.loads(released)
    assert (type(x), x.tolist()) == (gradcore.Tensor, [1, 2])
