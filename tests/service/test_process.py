import subprocess
import sys

import pytest

# The profiler raises the signal at the worst moment: while the main thread holds the event's lock.
SIGNALLED_WHILE_WAITING = """
import signal, sys, threading
from zonal_ri.service.process import stop_signal

def interrupt(frame, event, argument):
    if event == "call" and frame.f_code is threading.Condition.wait.__code__:
        sys.setprofile(None)
        signal.raise_signal(signal.{name})
        signal.raise_signal(signal.{name})

with stop_signal() as stop:
    sys.setprofile(interrupt)
    print(stop.wait())
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_stops_a_service_whatever_its_main_thread_is_doing(name):
    program = SIGNALLED_WHILE_WAITING.format(name=name)
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=20)
    assert (ended.returncode, ended.stdout) == (0, "True\n")
