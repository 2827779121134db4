"""Stages: function calls with cached results, run in this process or in subprocesses."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import joblib

from taxi_eta_train.runtime.cache import Cache, CacheEntry
from taxi_eta_train.runtime.progress import log_duration, log_message
from taxi_eta_train.runtime.workers import run_in_subprocesses

T = TypeVar("T")


@dataclass(frozen=True)
class Stage(Generic[T]):
    name: str
    function: Callable[..., T]
    arguments: tuple  # a CacheEntry, alone or in a dict, is loaded before the call
    key: object  # everything but code that the result depends on
    extra_modules: Sequence[str] = ()  # modules that `function` imports dynamically

    def run(self, cache: Cache) -> CacheEntry[T]:
        """Return the cached result, computing it first on a miss."""
        return self.lookup(cache) or cache.get_or_create(self.get_path(cache), self._write_result)

    def lookup(self, cache: Cache) -> CacheEntry[T] | None:
        if entry := cache.lookup(self.get_path(cache)):
            log_message(f"{self.name}: reusing {entry.path}")
        return entry

    def get_path(self, cache: Cache) -> Path:
        modules = self.function.__module__, *self.extra_modules
        return cache.get_path(self.name, modules, self.key, ".stage")

    def _write_result(self, file: BinaryIO) -> str:
        with log_duration(self.name):
            joblib.dump(self.function(*map(_load_argument, self.arguments)), file)
        return ""


def run_stages_in_subprocesses(cache: Cache, *stages: Stage[T]) -> list[CacheEntry[T]]:
    """Return each stage's entry. Uncached stages run concurrently, each in a new process."""
    entries = [stage.lookup(cache) for stage in stages]
    uncached = [stage for stage, entry in zip(stages, entries, strict=True) if not entry]
    created = iter(run_in_subprocesses([functools.partial(stage.run, cache) for stage in uncached]))
    return [entry or next(created) for entry in entries]


def _load_argument(argument: Any) -> Any:
    if isinstance(argument, dict):
        return {name: _load_argument(value) for name, value in argument.items()}
    return argument.load() if isinstance(argument, CacheEntry) else argument
