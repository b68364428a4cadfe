import argparse
import sys
from collections import Counter

from tests.histories.safeguards import SAFEGUARDS, first_to_notice
from tests.histories.verdict import verdict_on

parser = argparse.ArgumentParser("run.py histories")
parser.add_argument("count", type=int, nargs="?", default=1000)
parser.add_argument("--first-seed", type=int, default=0, help="the first seed")
parser.add_argument("--without", choices=SAFEGUARDS, help="find a seed that needs this safeguard")
options = parser.parse_args()
seeds = range(options.first_seed, options.first_seed + options.count)

if options.without:
    found = first_to_notice(options.without, seeds)
    print(f"seed {found.seed}: {found.faults[0]}" if found else "no history needs it")
    sys.exit(not found)

verdicts = []
for verdict in map(verdict_on, seeds):
    verdicts.append(verdict)
    for fault in verdict.faults:
        print(f"seed {verdict.seed}: {fault}", flush=True)

with_us = sum(each.bill for each in verdicts)
without_us = sum(each.bill_without_us for each in verdicts)
print(f"{len(verdicts)} histories, {sum(bool(each.faults) for each in verdicts)} with a fault")
print(f"settled at ${with_us:,.0f} an hour in all, against ${without_us:,.0f} without us")
print(f"cheaper in {sum(each.bill < each.bill_without_us for each in verdicts)}")
for why, count in Counter(each.why_dearer for each in verdicts if each.why_dearer).most_common():
    dearer = [(each.bill - each.bill_without_us, each.seed) for each in verdicts if each.why_dearer == why]
    total, (most, seed) = sum(dollars for dollars, _ in dearer), max(dearer)
    print(f"dearer in {count}, by ${total:.2f} in all and ${most:.2f} at most (seed {seed}): {why}")
for why, count in Counter(why for each in verdicts for why in each.overruns).most_common():
    print(f"a budget was exceeded in {count}: {why}")
sys.exit(any(each.faults for each in verdicts))
