"""The referee's record of a claim's callers, and of a gang, whose members stand for no one instance each."""

from dataclasses import dataclass, field


def gang_of(stored_token):
    """The token that its instances are tagged with, or None for a claim on one slot."""
    return stored_token.partition(".")[0] if stored_token.startswith("gang") else None


@dataclass(eq=False)
class Callers:
    """The schedulers that share one claim, by what they were told and did, and not by what it stores."""

    claim_id: str
    asked: set = field(default_factory=set)  # whose writes found it open
    holding: set = field(default_factory=set)  # who were given it, and have not begun to release it
    left: set = field(default_factory=set)  # who have released it under their own holder's name


@dataclass(eq=False)
class Gang:
    token: str
    count: int
    callers: Callers
    members: list = field(default_factory=list)  # the Grant of each
    runs: list = field(default_factory=list)  # those that were launched for it
    shown: set = field(default_factory=set)  # the runs that the ledger is known to have counted

    @property
    def lost_a_member(self):
        return any(member.lost for member in self.members)

    def open_members(self, public, now=0):
        return sum(gang_of(token) == self.token for token in public.open_tokens(now))

    def settle(self, grant, running, counted):
        """Pairs a member that has gone with an instance that needs it no more. False if there is none."""
        paired = {member.run for member in self.members}
        for run in self.runs:
            if run not in paired and (run not in running or run[0] in counted):
                grant.run = run
                return True
        return False

    def on_shown(self, run, public, now):
        if run in self.runs:
            self.shown.add(run)
            most = self.count - len(self.shown)
            assert self.open_members(public, now) <= most, "never over-granted: a gang is counted twice"

    def forget(self):
        self.shown.clear()
