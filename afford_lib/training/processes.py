"""DDP in a program of its own: forking a notebook's kernel can hang without a word."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from afford_lib.errors import AffordError
from afford_lib.lifetime import stop_with
from afford_lib.training.fitting import Job, fit
from afford_lib.training.recipes import Recipe


def fit_in_processes(
    build: Callable[[Any, Any], Job], data: object, recipe: Recipe, folder: Path
) -> None:
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    with tempfile.TemporaryDirectory() as scratch:
        order = Path(scratch) / "order.pickle"
        order.write_bytes(pickle.dumps((os.getpid(), build, data, recipe, folder)))
        command = [sys.executable, "-m", "afford_lib.training.processes", str(order)]
        environment = loopback | dict(os.environ) | {"MASTER_ADDR": "127.0.0.1"}
        result = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise AffordError(
            f"Training in {recipe.devices} processes failed:\n{result.stderr[-2000:]}"
        )


if __name__ == "__main__":
    _owner, _build, _data, _recipe, _folder = pickle.loads(Path(sys.argv[1]).read_bytes())
    stop_with(_owner)
    fit(_build(_data, _recipe), _recipe, _folder)
