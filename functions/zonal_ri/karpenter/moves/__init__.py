"""Moves work to where it costs less. docs/moving.md is the guide.

    loop.py           one step of `sync --refill` or `--consolidate`: follow the moves, then plan the next
    turn.py           `consolidate --apply`: one plan, which a person approves, made by the same means

What to move:

    choosing.py       which nodes may be moved, and which must wait
    settling.py       which slots have been idle for long enough
    refills.py        what Karpenter would do with a node that drifted
    consolidating.py  what the planner would do, if we make the move ourselves
    chances.py        whether it is worth asking again
    whole_plan.py     the same, to the end, for `--apply`
    view.py           the cluster and the ledger, as the planner and the checker see them
    preview.py        the moves of a `sync` that is not running yet, with supposing.py
    opting_in.py      the same, for each NodePool that is not opted in
    outlook.py        what the last plan found

How to move it:

    starting.py       by drift if that does as well, and else by steering
    mover.py          the loop's moves of either kind, and the undoing of a killed one
    drifting.py       by the marks of ../drift_marks.py, after which Karpenter does the rest
    steering/         by launching, tainting and evicting
    record.py         the Lease that every move holds, with history.py and events.py

And without evicting anything:

    room.py           raising a cap for one move
    aside.py          closing a cap for a move of Karpenter's own
    clearing.py       steering new pods away from a node

The watchdog imports steering/marks.py, so nothing is imported here.
"""
