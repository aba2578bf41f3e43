"""Checks that the tests of all the estimators with an index share."""

import _thread
import copy
import gc
import pickle
import threading
import time

import pytest
import skops.io


def stored_copies(model):
    """The model after pickle, and after skops, which must meet no class but the model's own."""
    stored = skops.io.dumps(model)
    name = f"{type(model).__module__}.{type(model).__name__}"
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert [kind for kind in untrusted if not kind.startswith("scipy.sparse")] == [name]
    return pickle.loads(pickle.dumps(model)), skops.io.loads(stored, trusted=untrusted)


def assert_refused_on_loading(model, name, damage):
    """Change an attribute, or remove it if `damage` is None. The checksum then matches."""
    model = copy.deepcopy(model)
    if damage is None:
        delattr(model, name)
    else:
        setattr(model, name, damage(getattr(model, name)))
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def assert_interrupted(work):
    """Ctrl-C must end the work within half a second."""
    pressed = []

    def press():
        pressed.append(time.process_time())  # unlike the clock, it ignores other programs' load
        _thread.interrupt_main()

    timer = threading.Timer(0.3, press)
    gc.disable()  # Hypothesis has a callback there, which would swallow the interrupt
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        timer.cancel()
        gc.enable()
    assert time.process_time() - pressed[0] < 0.5
