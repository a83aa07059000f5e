"""From a photo and a plain instruction to the parts of the objects to use."""

import os

import lazy_loader

# Before PyTorch allocates anything: without huge pages, Linux spends much of a CPU run on faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# The exports are in __init__.pyi. Neither Lightning nor the widgets load until they are wanted.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
