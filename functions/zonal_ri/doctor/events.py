"""Whether EC2's events reach the ledger, and whether CloudTrail would send those of the RIs."""

from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from zonal_ri.accounting.evidence import Entry
from zonal_ri.accounting.times import MAX_SKEW, MILLISECOND, from_millis, to_millis
from zonal_ri.doctor.aws_view import AwsView, LedgerState
from zonal_ri.doctor.findings import Findings, counted, ok, some, span, warning
from zonal_ri.doctor.readings import NotReadError, Reading
from zonal_ri.doctor.stack import QUEUE, Stack, messages_in
from zonal_ri.errors import AccessDeniedError, LedgerFormatError
from zonal_ri.ledger import fields, items

_LOOKING_BACK = timedelta(days=1)
_WITHOUT_A_TRAIL = "so a purchase or modification of an RI shows only at the next minute's sweep"


def events(view: AwsView, stack: Reading[Stack]) -> Findings:
    """The evidence keeps the time of each instance's start event. One that only a sweep found has none."""
    state = view.ledger()
    entries = view.reading("the pools' evidence", partial(_read_evidence, view))()
    now = to_millis(state.now)
    since = max(_pools_known_since(state) + MAX_SKEW, now - _LOOKING_BACK // MILLISECOND)
    until = now - view.settings.lag // MILLISECOND
    due = {name: entry for name, entry in entries.items() if since < entry.launched < until}
    silent = {name: entry for name, entry in due.items() if entry.started < entry.launched - MAX_SKEW}
    latest = max((max(entry.started, entry.stopped) for entry in entries.values()), default=0)

    if latest:
        yield ok(f"The latest event that the ledger holds is {span(state.now - from_millis(latest))} old")
    elif not silent:
        yield ok("The ledger holds no event yet, and counts no instance whose event is overdue")
    if due:
        period = span(state.now - from_millis(since))
        yield ok(
            f"Of {counted(len(due), 'instance')} that started in the last {period}, "
            f"{len(due) - len(silent):,} came with an event"
        )
    # EC2 delivers events at best effort, so a loss before the latest one is no sign of a fault now.
    if unheard := [name for name, entry in silent.items() if entry.launched > latest]:
        yield warning(
            f"Only sweeps have counted the latest launches: {some(unheard, most=3)}. A slot that is taken "
            f"without a claim stays on offer for up to a minute{_backlog(view, stack)}",
            "Check the InstanceChanges rule, and the InstanceChange function's trigger and log. "
            "docs/runbook.md has more under CloudWatch alarms",
        )


def _read_evidence(view: AwsView) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    try:
        for item in view.table().query(items.PRIVATE):
            with suppress(LedgerFormatError):  # the next sweep rebuilds it, and says so in the ledger
                entries |= items.read_evidence(item).entries
    except AccessDeniedError as error:
        partition = f"for the partition key {items.PRIVATE}, which the reader policy leaves out"
        raise AccessDeniedError(f"{error}, {partition}") from error
    return entries


def _pools_known_since(state: LedgerState) -> int:
    """An event is dropped while its pool is unknown, and a repair can lose the record of one."""
    header = state.public.header
    repairs = [note.noted_at for note in header.notes if note.repaired]
    try:
        return max([fields.time(header.stored, "same_since"), *repairs])
    except LedgerFormatError:
        return to_millis(state.now)


def _backlog(view: AwsView, stack: Reading[Stack]) -> str:
    """It tells a rule that sends nothing from a function that takes nothing."""
    with suppress(NotReadError):
        messages = view.reading("the queue", lambda: messages_in(view, stack()[QUEUE]))()
        return (
            ". The queue has been deleted"
            if messages is None
            else f". The queue holds {counted(messages, 'event')}"
        )
    return ""


def cloudtrail(view: AwsView) -> Findings:
    """The listing has the trails of other Regions and of the Organization too, if they record this one."""
    trails = view.reading("the trails", lambda: view.call("cloudtrail:DescribeTrails")["trailList"])()
    readings = [view.reading(f"trail {each['Name']}", partial(_why_silent, view, each)) for each in trails]
    for reading in readings:
        reading.start()
    faults = []
    unread = None
    for trail, reading in zip(trails, readings, strict=True):
        try:
            fault = reading()
        except NotReadError as error:
            unread = error
            continue
        if fault is None:
            yield ok(f"Trail {trail['Name']} is logging management events that write, as RI calls do")
            return
        faults.append(f"Trail {trail['Name']} {fault}")
    if unread:
        raise unread
    yield warning(
        f"{some(faults, '. ') or f'No trail records {view.region}'}, {_WITHOUT_A_TRAIL}",
        "If that minute matters, have a trail log management events that write in this Region",
    )


def _why_silent(view: AwsView, trail: Any) -> str | None:
    if not view.call("cloudtrail:GetTrailStatus", Name=trail["TrailARN"])["IsLogging"]:
        return "is not logging"
    selectors = view.call("cloudtrail:GetEventSelectors", TrailName=trail["TrailARN"])
    basic = any(
        each.get("IncludeManagementEvents", True) and each.get("ReadWriteType") != "ReadOnly"
        for each in selectors.get("EventSelectors") or ()
    )
    advanced = any(map(_selects_writes, selectors.get("AdvancedEventSelectors") or ()))
    return None if basic or advanced else "leaves out management events that write"


def _selects_writes(selector: Any) -> bool:
    equals = {each["Field"]: each.get("Equals") for each in selector["FieldSelectors"]}
    return "Management" in (equals.get("eventCategory") or ()) and equals.get("readOnly") != ["true"]
