"""Every request in docs/ledger-format.md, sent as it is printed, beside our own client."""

import json
import re

import pytest

from harness.world import G5, POOL, ROOT, A
from zonal_ri import Claim
from zonal_ri.sandbox.server import TABLE

PAGE = (ROOT / "docs/ledger-format.md").read_text()
SECTIONS = re.split(r"^#+ (.*)\n", PAGE, flags=re.M)[1:]
REQUESTS = {
    heading: printed[1]
    for heading, text in zip(SECTIONS[::2], SECTIONS[1::2], strict=True)
    if (printed := re.search(r"```json\n(.*?)```", text, re.S))
}
GANG = "gang3-0123456789abcdef0123"


@pytest.fixture
def send(world):
    """Sends the request under a heading. Returns the answer, whose `ok` is False if its condition failed."""

    def send(heading, **words):
        now = int(world.clock().timestamp() * 1000)
        usual = {"TABLE": TABLE, "POOL_ID": POOL, "CLAIM_ID": "job", "HOLDER": "0123456789ab", "TOKEN": "t"}
        words = usual | {"NOW": now, "EXPIRY": now + 60_000, "GANG": GANG} | words
        filled = re.sub(rf"\b({'|'.join(words)})\b", lambda word: str(words[word[0]]), REQUESTS[heading])
        request = json.loads(filled)
        call = world.dynamodb.update_item if "Key" in request else world.dynamodb.query
        try:
            return call(**request) | {"ok": True}
        except world.dynamodb.exceptions.ConditionalCheckFailedException as refusal:
            return refusal.response | {"ok": False}

    return send


def release(send, **words):
    send("Leaving a claim", **words)
    send("Ending a claim", **words)


def stored_token(item):
    return item["claims"]["M"]["job"]["M"]["token"]["S"]


def test_the_page_has_no_request_that_is_not_sent_here():
    source = (ROOT / "tests/ledger/test_documented_requests.py").read_text()
    assert PAGE.count("```json") == len(REQUESTS)
    assert [heading for heading in REQUESTS if f'send("{heading}"' not in source] == []


def test_a_lone_caller_claims_and_releases(world, send):
    world.reserve(1)
    assert send("Reading the offerings")["Count"] == 2
    assert stored_token(send("Claiming")["Attributes"]) == "t"
    assert "Item" in send("Claiming", CLAIM_ID="rival")
    assert world.pool().claimed == 1
    release(send)
    release(send)
    assert world.pool().claimed == 0


def test_a_missing_pool_is_a_refusal_with_no_item_and_is_not_created(world, send):
    world.reserve(1)
    before, missing = world.items(), POOL.replace(G5, "g6.xlarge")
    for refusal in (send("Claiming", POOL_ID=missing), send("Gangs", POOL_ID=missing, FREE=3, OTHERS=0)):
        assert (refusal["ok"], refusal.get("Item")) == (False, None)
    release(send, POOL_ID=missing)
    send("Removing a gang's followers", POOL_ID=missing)
    assert world.items() == before


@pytest.mark.parametrize("ours_fails_first", [True, False])
def test_a_caller_joins_our_claim_and_the_last_to_fail_frees_it(world, send, ours_fails_first):
    world.reserve(1)
    ours = world.ledger.claim(POOL, "job")
    token = stored_token(send("Claiming")["Attributes"])
    assert send("Joining a claim", TOKEN=token)["ok"]
    failures = [lambda: release(send, TOKEN=token), lambda: world.ledger.release(ours)]
    for fail, claimed in zip(failures[:: -1 if ours_fails_first else 1], (1, 0), strict=True):
        fail()
        fail()
        assert world.pool().claimed == claimed
    assert not send("Joining a claim", TOKEN=token)["ok"]


def test_a_caller_that_is_not_listed_keeps_the_claim_until_it_expires(world, send):
    world.reserve(1)
    ours = world.ledger.claim(POOL, "job")
    assert send("Joining without being listed", TOKEN=ours.token)["ok"]
    world.ledger.release(ours)
    world.ledger.release(Claim(POOL, "job", ours.token))
    release(send, TOKEN=ours.token)
    assert not send("Removing an expired claim", TOKEN=ours.token)["ok"]
    assert world.pool().claimed == 1
    world.sweep(after=200)
    world.clock.advance(100)
    assert not send("Claiming", CLAIM_ID="next")["ok"]
    assert send("Removing an expired claim", TOKEN=ours.token)["ok"]
    assert send("Claiming", CLAIM_ID="next")["ok"]


def test_a_gang_is_granted_whole_and_settled_by_its_token_without_the_suffix(world, send):
    world.reserve(4)
    assert send("Gangs", FREE=4, OTHERS=1)["ok"]
    refusal = send("Gangs", FREE=4, OTHERS=1, CLAIM_ID="rival", GANG=GANG.replace("0", "f"))
    assert (refusal["ok"], stored_token(refusal["Item"])) == (False, f"{GANG}.3")
    for launched in (1, 2, 3):
        world.ec2.launch(G5, A, tags={"zonal-ri:claim": GANG})
        world.deliver()
        assert (world.pool().used, world.pool().claimed) == (launched, 3 - launched)


@pytest.mark.parametrize("shared", [False, True])
def test_a_gang_is_released_unless_our_client_holds_it_too(world, send, shared):
    world.reserve(3)
    send("Gangs", FREE=3, OTHERS=0)
    if shared:
        assert world.ledger.claim(POOL, "job", count=3).token == GANG
    release(send, TOKEN=f"{GANG}.3")
    send("Removing a gang's followers")
    assert world.pool().claimed == 3 * shared
