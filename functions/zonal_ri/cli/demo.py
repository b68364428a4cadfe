from datetime import UTC, datetime

from zonal_ri.cli.options import Format, Output
from zonal_ri.cli.output import hourly, print_json, say
from zonal_ri.cli.place import print_plan
from zonal_ri.cli.sandbox import open_sandbox
from zonal_ri.cli.tables import print_table
from zonal_ri.sandbox.clock import ManualClock


def demo(output: Output = Format.TABLE) -> None:
    """Needs no AWS account."""
    clock = ManualClock(datetime.now(UTC).replace(microsecond=0))
    with open_sandbox(clock) as aws:
        from zonal_ri.sandbox.bill_story import bill_steps
        from zonal_ri.sandbox.story import POOL, Story

        story = Story(aws, clock)
        steps = list(story.steps())
        bills = list(bill_steps(aws.organization, POOL, story.holder))
    if output is Format.JSON:
        print_json({"steps": steps, "plan": story.plan, "bills": bills})
        return
    say(f"The ledger's count of {POOL.id}, after each step:")
    say()
    rows = []
    for step in steps:
        for pool in step.pools:
            rows.append((step.minute, pool.reserved, pool.used, pool.claimed, pool.available, step.what))
    print_table([">Min", ">Reserved", ">Used", ">Claimed", ">Available", "What happened"], rows)
    say()
    print_plan(story.plan)
    say()
    say("The whole bill, as other commitments and a second account are added:")
    say()
    print_table(
        [">On-Demand $/h", ">Lent slots", "What happened"],
        [(hourly(bill.on_demand_hourly_cost), bill.lent, bill.what) for bill in bills],
    )
