"""`zonal-ri doctor`: checks of an install, from the credentials to the NodePools. They only read.

readings.py runs each read once, on a thread of its own. aws_view.py and cluster_view.py hold those reads,
and checkup.py lists the checks. A check is a generator of findings, so it keeps what it saw before a failure.
"""
