"""The trace benchmark, on a trace small enough to price by hand."""

import json
import subprocess
import sys

import pytest

from harness.trace_load import TracedPod, read_trace
from harness.world import ROOT
from zonal_ri.errors import InputError

HEADER = "name,cpu_milli,memory_mib,num_gpu,qos,scheduled_time,deletion_time"
TWO_HOURS = "notebook,2000,4096,1,LS,0,7200"


def trace_of(tmp_path, text):
    path = tmp_path / "trace.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return path


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", "trace", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{TWO_HOURS}\nbrief,1,1,0,BE,0,59\nnever-scheduled,1,1,0,BE,,100\n",
        f"\ufeff{HEADER.upper()}\r\n\r\n{TWO_HOURS}\r\n",
        f"{HEADER}\n{TWO_HOURS}".replace(",", ", "),
    ],
)
def test_a_trace_has_the_pods_that_ran_for_a_minute_however_it_was_saved(tmp_path, text):
    assert read_trace(trace_of(tmp_path, text)) == [TracedPod("notebook", 2000, 4096, 1, True, 0, 7200)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\n{TWO_HOURS}".replace(",", ";"), "no column name: .* commas"),
        (f"{HEADER}\n{TWO_HOURS.replace('2000', 'n/a')}", "line 2: cpu_milli is 'n/a'"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(trace_of(tmp_path, text))


def test_a_pod_that_fits_a_slot_is_paid_for_only_by_karpenter_alone(tmp_path):
    path = trace_of(tmp_path, f"{HEADER}\n{TWO_HOURS}\n")
    ris = "g5.2xlarge/us-east-1a=1"
    done = bench("--trace", path, "--days=0", "--ris", ris, "--policies=nothing,sync", "--json")
    totals = json.loads(done.stdout)
    # A g5.xlarge costs $1.006 an hour, and takes a few minutes to start and to go.
    assert 2 * 1.006 <= totals["nothing"]["bill"] < 2.1 * 1.006
    assert (totals["sync"]["bill"], totals["sync"]["bound"], totals["sync"]["evictions"]) == (0, 0, 0)
