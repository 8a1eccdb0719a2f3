import numpy as np
import pytest

from feedline.codecs.seek_store import SeekStore


@pytest.fixture(autouse=True)
def own_seek_indexes(monkeypatch):
    """Each loader starts with no index and shares none, yet compiled kernels are still cached."""
    monkeypatch.setattr(
        "feedline.engine.engine.PortableSeekStore", lambda _, *rest: SeekStore(None, *rest)
    )


@pytest.fixture(autouse=True)
def quick_interpreter(monkeypatch):
    """The interpreter spends most of its time patching Triton again for each inner call."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    patching, patched = interpreter.InterpretedFunction.__call__, set()

    def call(function, *args, **named):
        if function.fn.__module__.startswith("feedline") or function in patched:
            return function.rewrite()(*args, **named)
        patched.add(function)
        return patching(function, *args, **named)

    def launch(executor, *args, run=interpreter.GridExecutor.__call__, **named):
        patched.clear()
        return run(executor, *args, **named)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch)
    unchecked = interpreter.InterpreterOptions(sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", unchecked)


@pytest.fixture(autouse=True)
def sanitizer(monkeypatch):
    """In the interpreter: every access is aligned and in bounds, and new memory holds rubbish."""
    from feedline.cuda.device import Device
    from tests.support.gpu import INTERPRETED, torch

    if not INTERPRETED:
        return
    from triton.runtime.interpreter import interpreter_builder as builder

    allowed = []

    def rubbish(shape, dtype):
        tensor = torch.empty(shape, dtype=dtype)
        tensor.view(-1).view(torch.uint8).random_(256)
        allowed.append((tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes, tensor))
        return tensor

    def check(pointers, mask):
        places, size = (
            pointers.data[mask.data != 0],
            pointers.get_element_ty().primitive_bitwidth // 8,
        )
        if places.size:
            low, high = int(places.min()), int(places.max()) + size
            assert any(start <= low and high <= stop for start, stop, _ in reversed(allowed))
            assert np.bitwise_or.reduce(places) % size == 0

    def load(pointers, mask, *rest, run=builder.create_masked_load):
        check(pointers, mask)
        return run(pointers, mask, *rest)

    def store(pointers, values, mask, *rest, run=builder.create_masked_store):
        check(pointers, mask)
        return run(pointers, values, mask, *rest)

    monkeypatch.setattr(Device, "memory", lambda _, size: rubbish(size, torch.uint8))
    monkeypatch.setattr(Device, "empty", lambda _, shape, dtype: rubbish(shape, dtype))
    monkeypatch.setattr(builder, "create_masked_load", load)
    monkeypatch.setattr(builder, "create_masked_store", store)


@pytest.fixture
def waves(monkeypatch, sanitizer):
    """The memory that each wave has asked for. The trial's would be among them."""
    from feedline.cuda import self_test
    from feedline.cuda.device import Device

    monkeypatch.setattr(self_test, "fault", lambda *_: None)
    sizes, memory = [], Device.memory
    monkeypatch.setattr(Device, "memory", lambda d, size: sizes.append(size) or memory(d, size))
    return sizes


@pytest.fixture
def kernels():
    """The device's kernels by number, for a test to spoil."""
    from feedline.cuda.device import open_device
    from tests.support.gpu import DEVICE

    gpu = open_device(DEVICE)
    gpu.load_kernels()
    sound = gpu.kernels.copy()
    yield gpu.kernels
    gpu.kernels[:] = sound
