"""What other writers do to the table: a faulty scheduler, someone at the console, and a later release."""

from itertools import count

from tests.simulation.account import KEYS
from tests.simulation.stored import (
    EVIDENCE_KEYS,
    HEADER,
    LATER,
    PUBLIC_KEYS,
    STRANGER,
    claims_in,
    number,
    packed,
    rows_in,
)
from zonal_ri.accounting.evidence import Entry
from zonal_ri.accounting.times import to_millis

HOUR = 3_600_000
TEN_YEARS = 87_600 * HOUR
TEXT, NULL, HUGE = {"S": "oops"}, {"NULL": True}, {"N": "1" + "0" * 30}
POOL_FIELDS = (
    *("format", "zone", "instance_type", "platform", "tenancy", "zone_id", "reserved", "withheld", "used"),
    *("free", "claims", "usage", "observed_at", "valid_until", "next_expiry", "version", "retired_at"),
)
HEADER_FIELDS = ("format", "swept_at", "valid_until", "read_at", "same_since", "digest")
STRAY_KEYS = [
    ("ledger", "note"),
    ("ledger", "pool#typo"),
    ("ledger", "pool#us-east-1c/g5.xlarge/linux-unix/default"),
    ("evidence", "note"),
    ("evidence", "pool#typo"),
    ("unavailable", "note"),
]


def n(value):
    return {"N": str(value)}


def changed(item, changes):
    """A change to None removes the attribute."""
    return {name: value for name, value in (item | changes).items() if value is not None}


class Editor:
    def __init__(self, history):
        self.table = history.table
        self.clock = history.clock
        self.random = history.random
        self.note = history.note
        self.referee = history.referee
        self.tally = history.tally
        self._serial = count()

    def add_bad_claim(self):
        at, soon = PUBLIC_KEYS[self.random.choice(KEYS)], to_millis(self.clock()) + 60_000
        item = self.table.items.get(at, {})
        if "M" not in item.get("claims", {}):
            return
        fault = self.random.choice(
            [
                {"expires_at": n(soon * 1000)},
                {"expires_at": n(soon + TEN_YEARS)},
                {"expires_at": TEXT},
                {"expires_at": None},
                {"token": n(7)},
                {"token": NULL},
                {"token": None},
                None,
            ]
        )
        claim = {"M": changed({"token": {"S": "theirs"}, "expires_at": n(soon)}, fault)} if fault else TEXT
        claims = claims_in(item) | {f"{STRANGER}{next(self._serial)}": claim}
        self._edit("damaged claims", at, {"claims": {"M": claims}}, spoils=False)

    def damage_item(self):
        self.random.choice([self._pool, self._pool, self._evidence, self._header, self._stray])()

    def add_later_field(self):
        rng, key = self.random, self.random.choice(KEYS)
        at = rng.choice([PUBLIC_KEYS[key], EVIDENCE_KEYS[key], HEADER])
        item = self.table.items.get(at, {})
        field = {f"{LATER}field": n(next(self._serial))}
        changes = dict(field)
        if rows := rows_in(item):
            width = len(Entry._fields)
            rows = {name: [*row[:width], f"{LATER}{name}"] for name, row in rows.items()}
            if "N" in item.get("version", {}):  # as any writer does, so that one in a race with it loses
                changes |= {"entries": packed(rows), "version": n(number(item, "version") + 1)}
        if claims := claims_in(item):
            claims = {name: {"M": c["M"] | field} if "M" in c else c for name, c in claims.items()}
            changes["claims"] = {"M": claims}
        if usage := item.get("usage", {}).get("L"):
            changes["usage"] = {"L": [{"M": row["M"] | field} for row in usage]}
        self._edit("later fields", at, changes, spoils=False)

    def _pool(self):
        at = PUBLIC_KEYS[self.random.choice(KEYS)]
        item = self.table.items.get(at, {})
        reserved, used = number(item, "reserved"), number(item, "used")
        plausible = [
            {"used": n(0)},
            {"used": n(0), "free": n(reserved)},
            {"used": n(used + 2), "free": n(reserved - used - 2)},
            {"free": n(9)},
            {"claims": TEXT},
            {"reserved": n(reserved + 5), "free": n(reserved + 5 - used)},
            _an_hour_ahead(item, "valid_until"),
            _an_hour_ahead(item, "observed_at", "valid_until"),
            _an_hour_ahead(item, "version"),
        ]
        self._damage("damaged pools", at, plausible, POOL_FIELDS)

    def _evidence(self):
        at = EVIDENCE_KEYS[self.random.choice(KEYS)]
        plausible = [
            {"entries": {"B": b"not zlib"}},
            {"entries": packed(["not", "rows"])},
            {"entries": packed({"i-0": 7})},
            {"version": n(1)},
        ]
        self._damage("damaged evidence", at, plausible, ("format", "version", "entries"))

    def _header(self):
        item = self.table.items.get(HEADER, {})
        plausible = [_an_hour_ahead(item, "read_at", "same_since", "swept_at", "valid_until")]
        self._damage("damaged headers", HEADER, plausible, HEADER_FIELDS)

    def _stray(self):
        pk, sk = at = self.random.choice(STRAY_KEYS)
        item = {"pk": {"S": pk}, "sk": {"S": sk}, "comment": TEXT, "format": self.random.choice([n(1), None])}
        self._replace("stray items", at, changed({}, item), spoils=False)

    def _damage(self, kind, at, plausible, fields):
        """One of the plausible edits, or a field that makes no sense, or the loss of the whole item."""
        roll = self.random.random()
        if roll < 0.45:
            self._edit(kind, at, self.random.choice(plausible), spoils=True)
        elif roll < 0.9:
            name = self.random.choice(fields)
            # A higher format is no damage: it marks a later release's item, which must be left alone.
            nonsense = [None, TEXT, NULL] if name == "format" else [None, TEXT, NULL, HUGE, n(-1)]
            self._edit(kind, at, {name: self.random.choice(nonsense)}, spoils=True)
        elif at in self.table.items:
            self._replace(kind, at, {}, spoils=True)

    def _edit(self, kind, at, changes, spoils):
        if at in self.table.items:
            self._replace(kind, at, changed(self.table.items[at], changes), spoils)

    def _replace(self, kind, at, item, spoils):
        before = self.table.items.get(at, {})
        difference = {
            name: item.get(name) for name in sorted(before | item) if before.get(name) != item.get(name)
        }
        self.note(kind, *at, difference if item else "deleted")
        self.tally[kind] += 1
        self.table.edit(at, item)
        self.referee.on_edit(at, item, spoils)


def _an_hour_ahead(item, *names):
    """As a writer that trusts its own clock leaves them, if its clock is an hour fast."""
    return {name: n(number(item, name) + HOUR) for name in names}
