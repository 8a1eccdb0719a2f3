"""Declarations name their entry points as text, which nothing else checks until one is needed."""

import pytest

from feedline.cuda.staging import registry as stagers
from feedline.jit.kernel import EntryPoint
from feedline.ops import common, registry
from feedline.plan import operations
from feedline.plan.operations import DECLARATIONS, KINDS


@pytest.mark.parametrize("kind", range(KINDS), ids=[found.kernel for found in DECLARATIONS])
def test_a_declaration_names_a_kernel_and_a_stager_that_exist(kind):
    assert registry.entry_for(kind).function.__code__.co_argcount == 3
    if DECLARATIONS[kind].stager:
        assert stagers.entry_for(kind).function.__code__.co_argcount == 2


def test_the_slots_after_the_operations_resolve():
    for slot in range(KINDS, common.WRITERS + 1):
        assert isinstance(registry.entry_for(slot), EntryPoint)
    assert isinstance(stagers.entry_for(stagers.JPEG), EntryPoint)


def test_each_constant_is_its_operation_and_a_float_variant_follows_it():
    for kind, found in enumerate(DECLARATIONS):
        declared = getattr(operations, found.name.upper())
        if kind != declared:
            assert kind == declared + operations.ON_FLOATS
            assert found.kernel == DECLARATIONS[declared].kernel + "_floats"


def test_the_windowed_operations_come_first():
    windowed = [k for k, found in enumerate(DECLARATIONS) if found.record == operations.WINDOWED]
    assert windowed == list(range(operations.WINDOWED_KINDS))
