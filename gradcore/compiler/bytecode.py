"""What a function's bytecode says about the names that it uses."""

from __future__ import annotations

import dis
import functools
import types


def nested_in(code: types.CodeType) -> list[types.CodeType]:
    return [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]


@functools.lru_cache(maxsize=1024)
def paths_in(code: types.CodeType) -> frozenset[tuple[bool, tuple[str, ...]]]:
    """The dotted names that code uses, such as `args.scale`, each with whether it starts from a global."""
    paths: set[tuple[bool, tuple[str, ...]]] = set()
    path: tuple[str, ...] = ()
    is_global = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") and path:
            path += (step.argval,)
        elif step.opname not in ("COPY", "EXTENDED_ARG"):
            paths.add((is_global, path))
            path, is_global = (), step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
            if is_global or step.opname in ("LOAD_DEREF", "STORE_DEREF") or "LOAD_FAST" in step.opname:
                *others, name = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                paths.update((False, (other,)) for other in others)
                path = (name,)
    nested = map(paths_in, nested_in(code))
    return frozenset(entry for entry in paths.union(*nested) if entry[1])


@functools.lru_cache(maxsize=1024)
def consulted_in(code: types.CodeType) -> frozenset[str]:
    """The names that code reads for some purpose other than to update them, as `count += 1` does."""
    uses: dict[str, set[tuple[str, int | None]]] = {"LOAD": set(), "STORE": set()}
    for step in dis.get_instructions(code):
        action, _, kind = step.opname.partition("_")
        if action in uses and kind in ("ATTR", "METHOD", "DEREF", "GLOBAL"):
            uses[action].add((step.argval, step.positions and step.positions.lineno))
    return frozenset(name for name, _ in uses["LOAD"] - uses["STORE"]).union(*map(consulted_in, nested_in(code)))
