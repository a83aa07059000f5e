"""Many runs at once: sweeps, studies, benchmarks and reports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["studies"])
