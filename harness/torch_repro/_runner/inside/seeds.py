"""Give two runs the same random numbers, even if their code sets no seed."""

import random
from contextlib import suppress
from importlib import import_module


def seed_all(seed: int) -> None:
    random.seed(seed)
    for module, function in (("torch", "manual_seed"), ("numpy.random", "seed")):
        with suppress(ImportError, AttributeError):
            getattr(import_module(module), function)(seed)
