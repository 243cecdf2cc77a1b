"""The choice of threads and backend, and the C context that each Python thread calls through."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator

from . import _native

_threads = 0
_backend: str | None = None


class _Context(threading.local):
    """A C context serves one call at a time, so every thread sees one of its own here."""

    choice: tuple[int, str | None] | None = None
    handle: _native.Context
    threads: int
    backend: str


_context = _Context()


def _create(threads: int, backend: str | None) -> tuple[_native.Context, int, str]:
    chosen = {} if backend is None else {"backend": backend}
    return _native.create_context({"threads": threads, **chosen})


def current() -> _Context:
    """This thread's context, under the present choice of threads and backend."""
    # Teams of two sizes would make the shared OpenMP runtime end and start threads at every turn.
    torch_threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    choice = (_threads or (torch_threads() if torch_threads else 0), _backend)
    if _context.choice != choice:
        if _context.choice is not None and _context.choice[1] == _backend:
            _context.threads = _native.set_threads(_context.handle, choice[0])
        else:
            _context.handle, _context.threads, _context.backend = _create(*choice)
        _context.choice = choice
    return _context


@contextlib.contextmanager
def taken() -> Iterator[_native.Context]:
    """For a call during which a signal's handler may run. Its own calls get another context."""
    state = dict(vars(current()))
    _context.choice = None
    try:
        yield state["handle"]
    finally:
        vars(_context).update(state)


def set_num_threads(threads: int | None) -> None:
    """Sets the number of threads of every later call in this process.

    None or 0 is the default: `torch.get_num_threads()` once PyTorch is imported, and until then
    OMP_NUM_THREADS, or one for each physical core within the cgroup's CPU quota.
    """
    global _threads
    threads = 0 if threads is None else threads
    _create(threads, _backend)
    _threads = int(threads)


def get_num_threads() -> int:
    """The number of threads that a call would run on."""
    return current().threads


def set_backend(backend: str | None) -> None:
    """Sets the backend of every later call in this process, to one of `backends()`.

    None is the default: $MOEOPS_BACKEND, else the best one.
    """
    global _backend
    backend = backend.lower() if isinstance(backend, str) else backend
    _create(_threads, backend)
    _backend = backend


def get_backend() -> str:
    """The backend that a call would run on."""
    return current().backend


def backends() -> list[str]:
    """The backends that this machine can run, from "reference" up to the best."""
    names = map(_native.backend_name, itertools.count())
    return list(iter(lambda: next(names), None))
