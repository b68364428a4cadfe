"""Exports as users save them, and as they go wrong."""

import io
import json

import pytest
import yaml

from harness.world import DATA, G5, A, needs_data
from zonal_ri import InputError
from zonal_ri.accounting.times import iso
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.inputs.documents import files, limits


@pytest.fixture
def account(world):
    world.ec2.buy(G5, A, 3)
    world.ec2.launch(G5, A, tags={"Name": "größe"})
    return json.loads(json.dumps(world.exports()[:2], default=iso))


def as_json(document):
    return json.dumps(document, indent=4, ensure_ascii=False)


@pytest.mark.parametrize("write", [as_json, yaml.safe_dump])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_do_not_matter(cli, account, tmp_path, write, encoding, newline):
    for n, document in enumerate(account):
        cli.save(write(document).replace("\n", newline).encode(encoding), f"{n}.yaml")
    assert cli.json("report", "-f", tmp_path)["pools"][0]["available"] == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_keep_their_letters(cli, encoding):
    path = cli.save("Name: café, Größe, 5 €\n".encode(encoding))
    assert files.read(str(path)) == [{"Name": "café, Größe, 5 €"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_is_cut_inside_a_character_is_named(cli, encoding):
    path = cli.save("Reservations: []\nName: café".encode(encoding)[:-1], "cut.yaml")
    cli("report", "-f", path).refused("cut.yaml", "cut short")


def keeping(listing, *fields, **added):
    """What --query leaves. It writes null for a field that the record lacks."""
    names = ("InstanceId", "InstanceType", "Placement", "State", "LaunchTime", *fields)
    instances = [each for reservation in listing["Reservations"] for each in reservation["Instances"]]
    trimmed = [{name: each.get(name) for name in names} | added for each in instances]
    return {"Reservations": [{"Instances": trimmed}]}


@pytest.mark.parametrize("command", ["report", "offerings", "bill"])
@pytest.mark.parametrize("kept", [(), ("ImageId", "Tags", "InstanceLifecycle")])
def test_instances_trimmed_of_their_platforms_are_refused(cli, account, command, kept):
    path = cli.save(keeping(account[1], *kept), "trimmed.json")
    cli(command, account[0], "-f", path).refused("trimmed.json", "--query", "UsageOperation")


@pytest.mark.parametrize("field", [{"Hypervisor": "xen"}, {"PlatformDetails": "Linux/UNIX"}])
def test_an_old_whole_record_or_one_that_names_its_platform_still_counts(cli, account, field):
    assert cli.json("report", account[0], keeping(account[1], **field))["pools"][0]["used"] == 1


def test_joined_exports_on_standard_input(cli, account, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("".join(map(as_json, account)).encode())))
    assert cli.json("report", "-f", "-")["pools"][0]["available"] == 2


def test_a_record_in_two_files_counts_once(cli, account):
    (pool,) = cli.json("report", *account, *account)["pools"]
    assert (pool["reserved"], pool["used"]) == (3, 1)


def test_two_records_that_disagree_under_offer_in_either_order(cli, account):
    stopped = json.loads(json.dumps(account[1]).replace("running", "stopped"))
    assert cli.json("report", *account, stopped)["pools"][0]["used"] == 1
    assert cli.json("report", stopped, *account)["pools"][0]["used"] == 1


def test_ris_with_no_listing_are_not_all_free(cli, account):
    cli("report", account[0]).refused("no instance listing", "describe-instances")


def test_one_page_of_a_listing_is_refused(cli, account):
    page = cli.save(account[1] | {"NextToken": "abc"}, "page.json")
    cli("report", account[0], "-f", page).refused("page.json", "one page")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{"Reservations": [{"Instances": [', "truncated"),
        (b'{\n  "Reserv', "Unterminated string starting at line 2, column 3; is the file truncated?"),
        (b'{"a\tb": 1,\n"c": 2}', "Invalid control character at line 1, column 4"),
        (b'{"Reservations": [{"Instances": [{"InstanceId": "i-1"}]}]}', "Instances[0].InstanceType"),
        (b'{"Reservations": 7}', "Reservations"),
        (b"Reservations: []\nReservations: []\n", "twice"),
        (b"RESERVATIONS\t123456789012\tr-1", "AWS CLI"),
        (b"\x80\x81\x82\x83", "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b"a: &a [*a]", "aliases"),
        (b"kind: list\nitems: []", "is it List?"),
        (b"```yaml\nkind: List\n```", "Markdown fence"),
        (b'// exported today\n{\n  "Reservations": []\n}', "// comments"),
        (b"a:\n\tb: 1", "not tabs"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2".encode(), "no-break space"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_cause(cli, account, content, cause):
    cli("report", account[0], "-f", cli.save(content, "bad.json")).refused("bad.json", cause)


def test_a_missing_file_is_named(cli):
    cli("report", "-f", "nowhere.json").refused("nowhere.json", "no such file")


def test_a_file_past_the_limit_is_refused_unread(cli, tmp_path):
    with (tmp_path / "huge.json").open("wb") as sparse:
        sparse.truncate(limits.MAX_JSON_BYTES + 1)
    cli("report", "-f", tmp_path / "huge.json").refused("huge.json", "4 GiB")


@needs_data
def test_every_recorded_export_is_read(cli):
    report = cli.json("report", "-f", DATA / "recorded/ec2", "--at", "2016-01-01")
    assert {p["instance_type"]: p["available"] for p in report["pools"]} == {"m3.medium": 2, "t2.micro": 1}
    assert ["regional" in row["reason"] for row in report["skipped"]] == [True]


@needs_data
def test_every_recorded_event_is_handled_or_named_as_another_kind(world):
    paths = sorted((DATA / "recorded/events").iterdir())
    assert paths
    for path in paths:
        event = json.loads(path.read_text())
        if path.name.startswith("state-"):
            assert instance_change.handle(event, world.pipeline.runtime)["recounted"] == []
        else:
            assert sweep.handle(event, world.pipeline.runtime)["pools"] == 0
            with pytest.raises(InputError, match="not an EC2 state-change event"):
                instance_change.handle(event, world.pipeline.runtime)


@pytest.mark.parametrize(
    "text",
    [
        "a: [1, -2.5, 0x1f, 010, 1_000, yes, Off, ~, '', 1e3, '7', !!str 7, !!int '7', !!float 1]",
        "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {'<<': 1}",
        "a: |\n  two\n  lines\nb: >-\n  7\nc:\n---\n---\n- &s text\n- *s\n- {*s : 1}",
    ],
)
def test_yaml_is_read_as_pyyaml_reads_it(cli, text):
    expected = [document for document in yaml.safe_load_all(text) if document is not None]
    assert files.read(str(cli.save(text.encode()))) == expected


def test_yaml_keys_and_times_stay_text_as_in_json(cli):
    path = cli.save(b"1: 12:30\non: 2026-07-01T12:00:00Z\nsign: =")
    assert files.read(str(path)) == [{"1": "12:30", "on": "2026-07-01T12:00:00Z", "sign": "="}]
