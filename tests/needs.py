"""Optional things that some tests need. With GRADCORE_TEST_REQUIRE=torch,data their absence fails, not skips."""

import importlib
import os
from pathlib import Path

import pytest


def missing(what, why):
    if what in os.environ.get("GRADCORE_TEST_REQUIRE", "").split(","):
        pytest.fail(f"{what} is required here, but {why}")
    pytest.skip(why, allow_module_level=True)


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return missing(name.partition(".")[0], f"{name} is not installed")


def data(name):
    path = Path(os.environ.get("GRADCORE_TEST_DATA", "/nowhere"), name)
    return path if path.exists() else missing("data", "the public data sets are not in GRADCORE_TEST_DATA")


def compiler():
    from gradcore.core.backend import CannotCompile
    from gradcore.core.devices import backend_for

    try:
        backend_for("cpu").require_compiler()
    except CannotCompile:
        missing("compiler", "there is no C compiler")
