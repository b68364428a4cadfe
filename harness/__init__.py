"""What the tests and the benchmarks both use. Neither imports the other, and this imports neither.

world.py           an account in the sandbox with the pipeline deployed, and the command line
objects.py         builders of catalogs and of Karpenter's objects
clusters.py        builders of nodes, pods and volumes
organizations.py   a builder of Organizations and their commitments
market.py          the full catalog, and pools in it
templates.py       the synthesized stack
day_*.py           a day of load on the stand-in, and its measures
standin/           a stand-in for Karpenter, and a cluster in memory
memory_aws/        the real handlers and client on AWS in memory, with no HTTP
processes/         a real API server, and `sync` as a process
"""
