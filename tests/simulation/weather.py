"""What kinds of trouble one history has, and how much of each."""

from dataclasses import dataclass

# Every history has races, lost events, lagging reads and crashes. Its theme adds one more kind of
# trouble. Most have only one, because damage excuses a pool from some checks, and could hide a fault.
THEMES = ("races", "ris", "retirement", "claims", "items", "clocks", "throttling", "everything")
# Earlier seeds have no gangs, so that those which the tests pin keep their histories.
FIRST_WITH_GANGS = 50_000
# In earlier seeds, likewise, a second holder of a claim gives it up at once, and is not paused meanwhile.
FIRST_WITH_SHARING = 100_000
# And a page is as full as was asked for, so no sweep lists several zones in one pass.
FIRST_WITH_SPARSE_PAGES = 2_000_000


def seeds_like(seed, histories):
    """This seed, and the next ones that have its theme."""
    return range(seed, seed + histories * len(THEMES), len(THEMES))


@dataclass(frozen=True, kw_only=True)
class Weather:
    faults: float  # the chance that a call fails
    loss: float  # the chance that an event is lost
    lagging: float  # the chance that a read of EC2 trails
    page_size: int
    sparse_pages: bool  # whether the handlers ask for more than that
    wrong_clocks: float  # the chance that an actor's clock is wrong
    retirement: bool
    gangs: float  # the chance that a scheduler wants several slots
    sharing: bool  # whether every holder of a claim may launch, fail or crash
    # How often each of these moves is made, where giving an actor its turn is 55.
    sweeps: float
    schedulers: float
    readers: float
    instance_changes: float
    ri_changes: float
    bad_claims: float
    bad_items: float
    later_fields: float
    throttling: float


def weather_of(seed, random):
    """Each history has weather of its own, so that calm ones get deep and stormy ones get strange."""
    theme, pick = THEMES[seed % len(THEMES)], random.choice

    def within(name, *amounts):
        if theme == "everything":
            return pick([0, min(amounts)])
        return pick(amounts) if theme == name else 0

    about_claims = theme in ("claims", "clocks", "throttling")
    return Weather(
        faults=pick([0, 0.02, 0.1]),
        loss=pick([0, 0.1, 0.5]),
        lagging=pick([0, 0.3, 0.8]),
        page_size=pick([1, 2, 1000]),
        sparse_pages=seed >= FIRST_WITH_SPARSE_PAGES,
        wrong_clocks=within("clocks", 0.2, 0.5),
        retirement=bool(within("retirement", True)),
        gangs=pick([0.3, 0.8]) if seed >= FIRST_WITH_GANGS else 0,
        sharing=seed >= FIRST_WITH_SHARING,
        sweeps=pick([2, 6]),
        schedulers=6 if about_claims else pick([1, 6]),
        readers=2 if theme in ("claims", "items", "clocks", "everything") else 0.5,
        instance_changes=pick([3, 8]),
        ri_changes=within("ris", 4, 8) or within("retirement", 1, 2) or pick([0, 1, 4]),
        bad_claims=within("claims", 1, 3),
        bad_items=within("items", 0.5, 2),
        later_fields=within("claims", 2) or within("items", 1),
        throttling=within("throttling", 1, 3),
    )
