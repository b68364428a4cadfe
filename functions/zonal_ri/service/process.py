"""How a service starts and stops."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Event, Thread

# How long the work has to tidy up. It may be stuck in a slow request, and a stop must not wait for that.
_GRACE_SECONDS = 1.0
_UNDO_SECONDS = 20.0  # Kubernetes allows a pod 30 by default


@contextmanager
def stop_signal() -> Iterator[Event]:
    """An event that SIGINT and SIGTERM set, so that a loop can finish its step and leave."""
    stop = Event()
    # A handler interrupts the main thread, which may hold the event's lock. A SimpleQueue is safe there.
    signals: SimpleQueue[bool] = SimpleQueue()

    def relay() -> None:
        if signals.get():
            stop.set()

    Thread(target=relay, name="signals", daemon=True).start()
    handlers = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        handlers[number] = signal.signal(number, lambda *_: signals.put(True))
    try:
        yield stop
    finally:
        signals.put(False)  # ends the relay
        for number, handler in handlers.items():
            signal.signal(number, handler)


def run_until_stopped(work: Callable[[Event], None], *, has_marks_to_undo: bool = False) -> None:
    """Run `work` until it returns, raises, or a signal sets the event that it is given."""
    failures: list[BaseException] = []

    with stop_signal() as stop:

        def run() -> None:
            try:
                work(stop)
            except BaseException as error:
                failures.append(error)
            finally:
                stop.set()

        worker = Thread(target=run, name="service", daemon=True)
        worker.start()
        stop.wait()
        worker.join(_UNDO_SECONDS if has_marks_to_undo else _GRACE_SECONDS)
    if failures:
        raise failures[0]
