"""Runs the examples in the package's docstrings, each module in its own home and working directory."""

import doctest
import importlib

import pytest
from helpers import ROOT

MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("hdrbench/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_examples_print_what_they_show(module_name):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(importlib.import_module(module_name), optionflags=flags)
    assert result.attempted > 0
    assert result.failed == 0
