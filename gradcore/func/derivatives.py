"""Derivatives of functions, as functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from gradcore.autograd.linear import Linearized, or_zeros
from gradcore.autograd.mapping import wraps
from gradcore.core.checks import require_choice
from gradcore.core.context import changed, context
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from gradcore.core.keeper import keeping
from gradcore.core.tensor import Tensor
from gradcore.core.trees import leaves, rebuilt

Func = Callable[..., Any]
Argnums = int | tuple[int, ...]

_FORWARD_MODE = {"jvp", "jacfwd", "linearize"}


class _Call(Linearized):
    """A call of `func`, linearized in the arguments at `argnums`, with the structures of those and of its results."""

    def __init__(
        self,
        name: str,
        func: Func,
        args: Sequence[Any],
        argnums: Argnums,
        has_aux: bool,
        kwargs: Mapping[str, Any] = {},
    ) -> None:
        positions = _positions(name, argnums, len(args))
        chosen = tuple([args[position] for position in positions])
        self.primals = chosen[0] if isinstance(argnums, int) else chosen

        def on_leaves(inputs: list[Tensor]) -> tuple[list[Any], Any]:
            replaced = dict(zip(positions, rebuilt(chosen, inputs), strict=True))
            returned = func(*[replaced.get(position, x) for position, x in enumerate(args)], **kwargs)
            if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
                raise AutogradError(f"{name} got has_aux=True, so its function must return a pair: (output, aux).")
            self.returned, aux = returned if has_aux else (returned, None)
            return leaves(self.returned), aux

        with keeping() if name in _FORWARD_MODE else nullcontext():
            super().__init__(name, on_leaves, leaves(chosen), context.grad_enabled)
        if not self.outputs:
            raise DTypeError(f"{name} needs a function that returns at least one tensor.")
        for y in () if name in _FORWARD_MODE else self.outputs:
            if not y.is_floating_point():
                raise DTypeError(f"{name} has no derivative of a result in {y.dtype.name}. Return it by has_aux=True.")
        #: What goes after the transform's own results.
        self.aux = (rebuilt(self.extra, map(self.released, leaves(self.extra))),) if has_aux else ()

    def transposed(self) -> Callable[[Sequence[Tensor]], list[Tensor | None]]:
        self.check_for_no_grad()
        return super().transposed()

    def value(self) -> Any:
        return rebuilt(self.returned, self.values())

    def like_primals(self, found: Sequence[Tensor | None]) -> Any:
        return rebuilt(self.primals, or_zeros(found, self.inputs))

    def like_value(self, found: Sequence[Tensor | None]) -> Any:
        return rebuilt(self.returned, or_zeros(found, self.outputs))

    def matching(self, role: str, vectors: Any, like: Any) -> list[Any]:
        """The leaves of `vectors`, in the order of those of `like`."""
        if isinstance(like, Mapping) and isinstance(vectors, Mapping) and like.keys() == vectors.keys():
            return [x for key in like for x in self.matching(role, vectors[key], like[key])]
        if isinstance(like, tuple | list) and isinstance(vectors, tuple | list) and len(like) == len(vectors):
            return [x for pair in zip(vectors, like, strict=True) for x in self.matching(role, *pair)]
        if type(like) is not type(vectors) and not (isinstance(like, Tensor) and isinstance(vectors, Tensor)):
            found, wanted = type(vectors).__name__, type(like).__name__
            raise AutogradError(f"{self.name} got a {found} among its {role}, which need a {wanted} there.")
        if isinstance(like, Mapping | tuple | list):
            raise AutogradError(f"{self.name} needs {role} with the same keys and lengths as what they belong to.")
        return leaves(vectors)


def _positions(name: str, argnums: Argnums, count: int) -> list[int]:
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    if given and all(isinstance(n, int) and -count <= n < count for n in given):
        positions = [n % count for n in given]
        if len(set(positions)) == len(positions):
            return positions
    raise ArgumentError(
        f"{name} got argnums={argnums!r} and {count} positional arguments. Give a position, or distinct ones."
    )


def _gradient(name: str, func: Func, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> tuple[Any, _Call]:
    call = _Call(name, func, args, argnums, has_aux, kwargs)
    if not isinstance(call.returned, Tensor):
        raise DTypeError(f"{name} needs a function that returns one tensor. To return more, pass has_aux=True.")
    if call.returned.shape:
        raise ShapeError(f"{name} needs a function that returns a 0-d tensor, not {call.returned.shape}. Use jacrev.")
    return call.like_primals(call.pull(None)), call


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The function that gives the gradient of a 0-d result by the arguments at `argnums`, in their structure.

    With `has_aux`, `func` returns `(output, aux)`, and this gives `(gradient, aux)`.
    """

    @wraps(func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        grads, call = _gradient("grad", func, argnums, has_aux, args, kwargs)
        return (grads, *call.aux) if has_aux else grads

    return gradient


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """Like `grad`, and gives `(gradient, value)`, or `(gradient, (value, aux))`."""

    @wraps(func)
    def gradient_and_value(*args: Any, **kwargs: Any) -> Any:
        grads, call = _gradient("grad_and_value", func, argnums, has_aux, args, kwargs)
        return grads, (call.value(), *call.aux) if has_aux else call.value()

    return gradient_and_value


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and the function that multiplies cotangents like it by the Jacobian; then any `aux`."""
    call = _Call("vjp", func, primals, tuple(range(len(primals))), has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        with changed(context, grad_enabled=context.grad_enabled if create_graph is None else create_graph):
            return call.like_primals(call.pull(call.matching("cotangents", cotangents, call.returned), retain_graph))

    return call.value(), pull, *call.aux


def jvp(func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and its Jacobian times `tangents`, by forward mode; then any `aux`.

    With `strict`, an output that does not depend on the primals raises, and does not give zeros.
    """
    if not isinstance(primals, tuple):
        raise DTypeError(f"jvp takes a tuple of primals, not a {type(primals).__name__}: jvp(f, (x,), (v,)).")
    call = _Call("jvp", func, primals, tuple(range(len(primals))), has_aux)
    found = call.transposed()(call.matching("tangents", tangents, primals))
    if strict and any(x is None for x in found):
        raise AutogradError("jvp got strict=True, and an output does not depend on the primals.")
    return call.value(), call.like_value(found), *call.aux


def linearize(func: Func, *primals: Any) -> tuple[Any, Func]:
    """`func(*primals)`, and the function that gives `jvp` there for any tangents, without running `func` again."""
    call = _Call("linearize", func, primals, tuple(range(len(primals))), False)
    push = call.transposed()
    return call.value(), lambda *tangents: call.like_value(push(call.matching("tangents", tangents, primals)))


def _jacobian(name: str, func: Func, argnums: Argnums, has_aux: bool, **method: Any) -> Func:
    @wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _Call(name, func, args, argnums, has_aux, kwargs)
        found = rebuilt(call.returned, [rebuilt(call.primals, row) for row in call.jacobian(**method)])
        return (found, *call.aux) if has_aux else found

    return jacobian


def jacrev(func: Func, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Func:
    """The function that gives the Jacobian, in the output's shape followed by the input's.

    It is one batched backward pass, which suits few outputs. `chunk_size` takes so many of them at a time.
    """
    return _jacobian("jacrev", func, argnums, has_aux, chunk_size=chunk_size)


def jacfwd(func: Func, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Func:
    """Like `jacrev`, by forward mode, which suits few inputs. `func` runs once, so its random draws are the same."""
    require_choice("jacfwd", "randomness", randomness, "error", "different", "same")
    return _jacobian("jacfwd", func, argnums, has_aux, forward_mode=True)


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """The function that gives the second derivatives: the Jacobian of the Jacobian."""
    return jacrev(jacrev(func, argnums), argnums)
