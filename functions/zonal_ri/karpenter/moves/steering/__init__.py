"""Makes a move ourselves, where Karpenter would launch something else or kube-scheduler would stray.

move.py       one move, from its first check to its end
recheck.py    whether it still holds
launch.py     the NodeClaims for its new nodes
drain.py      steering the pods to their destinations, and removing the old nodes
session.py    what each of those needs, and how it waits
marks.py      the taints and annotations, which say how to undo the move
undo.py       taking those off again, after any move or a killed one
"""
