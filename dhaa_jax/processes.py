"""A pool of worker processes that reports a killed worker, and never waits for it.

The workers of `ProcessPoolExecutor` share locks and one pipe for results, so that pool waits for
ever if the system kills a worker at the wrong moment. Here each worker has a pipe of its own.
"""

import atexit
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from multiprocessing.connection import Pipe
from queue import LifoQueue
from typing import Any


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _serve(connection: Any, prepare: Callable[[], None]) -> None:
    # A terminal or a scheduler signals the whole group, and only the parent decides when to stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()
    try:
        while True:
            function, arguments = connection.recv()
            reply: tuple[Any, Exception | None]
            try:
                reply = function(*arguments), None
            except Exception as error:
                reply = None, error
            connection.send(reply)
    except (EOFError, OSError):  # The parent has ended.
        os._exit(0)


class ProcessPool(ThreadPoolExecutor):
    """Up to `count` processes, each of which first calls `prepare`.

    Forked processes start at once, and spawned ones when they have work. A call whose process has
    died raises `BrokenExecutor`. `shutdown` drops the work that is under way.
    """

    def __init__(self, count: int, method: str, prepare: Callable[[], None]) -> None:
        super().__init__(2 * count)  # so that a worker's next call is ready when its last returns
        self._context: Any = multiprocessing.get_context(method)
        self._prepare, self._processes, self._idle = prepare, list[Any](), LifoQueue[Any]()
        atexit.register(self._kill)
        for _ in range(count):
            self._idle.put(self._start() if method == "fork" else None)

    def _start(self) -> Any:
        ours, theirs = Pipe()
        with theirs:
            process = self._context.Process(target=_serve, args=(theirs, self._prepare))
            process.start()
        self._processes.append(process)
        return ours

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        request, connection = pickle.dumps((function, arguments)), self._idle.get()
        try:
            connection = connection or self._start()
            connection.send_bytes(request)
            reply = connection.recv_bytes()
        except (EOFError, OSError):
            raise BrokenExecutor("a worker process died") from None
        finally:
            self._idle.put(connection)
        result, error = pickle.loads(reply)
        if error:
            raise error
        return result

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        """Call a module's function in a worker."""
        return super().submit(self._call, function, arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers at once, and the calls that wait for them."""
        super().shutdown(wait=False, cancel_futures=True)
        self._kill()
        super().shutdown()
        self._kill()  # any that were still starting
        atexit.unregister(self._kill)
