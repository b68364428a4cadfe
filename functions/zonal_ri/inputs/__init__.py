"""Where a command gets its facts. `opening.py` chooses files or AWS, behind `interface.py`'s `Inputs`.

This file imports nothing, because `catalog/` and `kube/` need `documents/`, and the rest needs them.
"""
