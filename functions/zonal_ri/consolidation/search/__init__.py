"""The cluster as arrays, and the programs and heuristics that search them for moves.

A *host* is a node of the cluster, or an *option*: a node that could be launched. A *pod group* is pods that
are interchangeable. A *candidate* is a node that a move may remove. Money is whole millionths of a dollar an
hour, and every price comes from `pricing.tariff`.

Read in this order:

    problem.py      what is fixed, built from pod_groups.py, conflicts.py, options.py, hosts.py and limits.py
    fleet.py        what changes as moves are made
    drain.py        whether spread and affinity hold during a move, from ties.py and topology.py
    relaxation.py   a linear program, for the lower bound and what each pod is worth
    passes.py       which nodes to remove together, for the cheapest fleet
    frugal.py       the same for a loop that makes one move at a time, and pays for each eviction
    packing.py      where their pods go; batch.py fills one node, and steering.py keeps it near those rules
    exact.py        an integer program, for the best move in a small cluster
    carrying_out.py what a move must also be, if we are to make it ourselves
    moves.py        the result, with names

Where a new scheduling rule goes depends on what it is about:

    a pod and a node        a field of `Needs`, tested in `hosts._is_compatible` and, for options, options.py
    two pods on one node    a key in conflicts.py
    an amount on a node     a resource, in the requests of `PodGroup` and in `Hosts.room`, like attachments.py
    pods across nodes       ties.py, judged in drain.py
    a NodePool's total      limits.py
    what a move must save   `Fleet.is_not_worth_it`, from balance.py and ../markups.py
    a launch and a slot     fences.py
    where it should not go  ../bounds.py, if kube-scheduler and Karpenter know nothing of the rule
    none of these           ../blockers.py, which pins the pod

The packer and both programs read the arrays that these fill, so they need no change. The programs know
nothing of ties, which only lowers their bounds. State the rule again, independently, in the checker.
"""
