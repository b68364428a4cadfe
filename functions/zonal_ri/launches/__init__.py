"""What a NodePool could launch, and the node that it would become.

instance_types.py  one type's labels, capacity and allocatable resources
axes.py, grid.py   those for every offering at once, as arrays, and the checks that a launch must pass
compatibility.py   the types that a node class's settings rule out
obstacles.py       what stops a launch for now: a zonal shift, or the state of a placement group
placement_groups.py  that state, as the group's members show it
pod_eni.py         how many branch interfaces a type has at least
observed.py        what live nodes show, in place of those estimates
overlays.py        what NodeOverlays change
model.py           a grid for each node class and NodePool of a cluster
template.py        what a NodePool adds: labels, taints and DaemonSets
daemons.py         what each DaemonSet's pod really requests
node.py            one launch's node
fit.py             what a NodeClaim could launch, and whether a launch fills an RI
reservations.py    the Capacity Reservations that a node class selects
describe.py        one type, as `zonal-ri instance-types` shows it
"""
