"""Speed and memory, each measured in a fresh process."""

from afford_lib.experiments.benchmark.predicting import memory, speed
from afford_lib.experiments.benchmark.training import epoch, scale
from afford_lib.experiments.benchmark.waiting import waits

__all__ = ["epoch", "memory", "scale", "speed", "waits"]
