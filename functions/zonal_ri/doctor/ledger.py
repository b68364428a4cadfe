"""The table: whether it is there, fresh and whole."""

from collections.abc import Iterable
from datetime import timedelta

from zonal_ri import aws
from zonal_ri.accounting.offerings import Damage
from zonal_ri.accounting.times import from_millis, to_millis
from zonal_ri.doctor.aws_view import AwsView, LedgerState
from zonal_ri.doctor.findings import Finding, Findings, counted, failed, ok, some, span, warning
from zonal_ri.doctor.readings import NotReadError
from zonal_ri.errors import LedgerFormatError, NeverSweptError
from zonal_ri.ledger import items, marks

RUN_A_SWEEP = (
    "Run a sweep to see its error: `aws lambda invoke --function-name SWEEP_FUNCTION_NAME /dev/stdout`"
)
_ANOMALIES = "docs/runbook.md has each cause under Anomalies"


def ledger(view: AwsView) -> Findings:
    try:
        state = view.ledger()
    except NotReadError as unread:
        yield _why_unusable(unread)
        return
    pools = state.snapshot.offerings
    header = state.public.header
    age = span(state.now - from_millis(header.swept_at))
    swept = f"was last renewed by a sweep {age} ago" if header.swept_at else "has had no whole sweep"
    slots = sum(pool.reserved for pool in pools)
    yield ok(
        f"Table {view.table_name} {swept}. It has {counted(len(pools), 'pool')} of {counted(slots, 'slot')}, "
        f"with {sum(pool.available for pool in pools):,} on offer"
    )
    if stale := [pool.pool_id for pool in pools if pool.stale]:
        yield failed(f"Stale pools offer nothing: {some(stale)}", RUN_A_SWEEP)
    elif not state.snapshot.complete:
        yield failed("No sweep has accounted for every pool lately, so some may be missing", RUN_A_SWEEP)
    yield from _damage(state)
    if (correction := view.clock.correction) != timedelta(0):
        direction = "behind" if correction > timedelta(0) else "ahead of"
        yield warning(
            f"This machine's clock is {span(abs(correction))} {direction} DynamoDB's, which is used instead",
            "Set this machine's clock",
        )
    stored = view.reading("the out-of-capacity marks", lambda: list(view.table().query(items.MARKS)))()
    if damaged := marks.decode(stored, to_millis(state.now)).damage:
        yield warning(f"Damaged marks: {_listed(damaged)}", "Fix the scheduler that wrote them")


def _why_unusable(unread: NotReadError) -> Finding:
    if isinstance(unread.error, NeverSweptError):
        return failed(f"The {unread.cause}", RUN_A_SWEEP, cause=unread.cause)
    if isinstance(unread.error, LedgerFormatError):
        fix = f"Use the release that the stack runs. Otherwise, {_ANOMALIES}"
        return failed(str(unread), fix, cause=unread.cause)
    if unread.error and aws.answer_behind(unread.error)[0] == "ResourceNotFoundException":
        fix = "Pass the stack's TableName and Region, or deploy the stack, as docs/deploying.md shows"
        return failed(f"The {unread.cause}", fix, cause=unread.cause)
    return unread.finding


def _damage(state: LedgerState) -> Findings:
    repairs = {note.for_readers() for note in state.public.header.notes if note.repaired}
    offered = {pool.pool_id for pool in state.snapshot.offerings if not pool.stale}
    standing = [each for each in state.snapshot.damage if each not in repairs]
    if fatal := [each for each in standing if each.pool_id and each.pool_id not in offered]:
        yield failed(f"Damage keeps pools from being offered: {_listed(fatal)}", _ANOMALIES)
    if harmless := [each for each in standing if each not in fatal]:
        yield warning(f"Damaged: {_listed(harmless)}", _ANOMALIES)
    if repaired := [each for each in state.snapshot.damage if each in repairs]:
        yield warning(f"Repaired in the last hour: {_listed(repaired)}", _ANOMALIES)


def _listed(damage: Iterable[Damage]) -> str:
    return some((f"{each.id}: {each.reason}" for each in damage), "; ", most=3)
