"""Helper processes that do not outlive the program that started them."""

import contextlib
import os
import threading
import time

import psutil

_NAME = "owner watch"


def stop_with(owner: int) -> None:
    """Kill this process and its children once the process `owner` is gone."""

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.3)
        for process in (*psutil.Process().children(recursive=True), psutil.Process()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    if owner != os.getpid() and all(thread.name != _NAME for thread in threading.enumerate()):
        threading.Thread(target=watch, name=_NAME, daemon=True).start()
