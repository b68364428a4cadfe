"""`ClusterState`: what it reads, what counts as a change, and how its watches begin, fail and resume."""

from queue import SimpleQueue
from threading import Event
from typing import get_args

import pytest
from pydantic import AliasPath

from harness.clusters import node, pod, pod_budget
from harness.objects import need, nodepool
from harness.processes.tools import eventually
from harness.standin.api import Client, Store
from harness.world import START
from zonal_ri.consolidation.blockers import find_blockers
from zonal_ri.errors import KubernetesError
from zonal_ri.inputs.documents.trimming import fields_of
from zonal_ri.kube import mirror
from zonal_ri.kube.client import Page
from zonal_ri.kube.labels import DO_NOT_DISRUPT, ZONE
from zonal_ri.kube.objects import MODELS
from zonal_ri.kube.schema import Model
from zonal_ri.kube.state import ClusterState

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ODD = {"matchExpressions": [{"key": "a", "operator": "Perhaps"}]}


class Server(Client):
    """It lists one object a page. A watch of pods gives what is put in `events`."""

    def __init__(self):
        self.store = Store(lambda: START)
        super().__init__(self.store)
        self.listed = []
        self.watched_from = []
        self.events = SimpleQueue()
        self.stop = Event()
        self.fails_at_page = None

    def pages(self, kind):
        self.listed.append(kind)
        for number, items in enumerate([[each] for each in self.list(kind)] or [[]]):
            if (kind, number) == self.fails_at_page:
                raise KubernetesError("the continue token has expired", 410)
            yield Page(items, str(self.store.versions[kind]))

    def watch(self, kind, version):
        if kind != "Pod":
            self.stop.wait()
            return iter(())
        self.watched_from.append(version)
        return self._events()

    def _events(self):
        while event := self.events.get():
            if isinstance(event, Exception):
                raise event
            yield event


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(mirror, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(mirror, "_SHORTEST_WATCH_SECONDS", 0)
    server = Server()
    for each in (nodepool("default"), node("a", "m5.large"), node("b", "m5.large"), pod("one", "a")):
        server.store.create(each)
    yield server
    server.stop.set()
    server.events.put(None)


@pytest.fixture
def state(api):
    return ClusterState(api)


@pytest.fixture
def watching(api, state):
    """The watch of pods has begun, and has delivered the pod "two"."""
    state.watch(api.stop)
    state.mirrors["Pod"].refresh()
    api.events.put(("ADDED", api.create(pod("two", "b"))))
    eventually(lambda: len(state.mirrors["Pod"].copies()) == 2)
    return state


def names(cluster):
    return [each.name for each in cluster.pods]


def test_pods_are_not_read_until_someone_asks_for_them(api, state):
    state.watch(api.stop)
    state.objects()
    assert ("Pod" in api.listed, "Node" in api.listed, api.watched_from) == (False, False, [])
    assert names(state.cluster()) == ["one"]
    eventually(lambda: api.watched_from)


def test_a_heartbeat_is_no_change_and_a_protection_is_one(api, state):
    api.update_status(api.get("NodePool", "default") | {"status": {"resources": {"cpu": "2"}}})
    objects, cluster = state.objects(), state.cluster()
    beating = api.get("Node", "a")
    beating["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-07-01T00:00:10Z"
    api.update_status(beating)
    api.update_status(api.get("NodePool", "default") | {"status": {"resources": {"cpu": "4"}}})
    api.update_status(api.get("Pod", "one") | {"status": {"phase": "Running", "podIP": "10.0.0.1"}})
    assert state.objects() is objects
    assert state.cluster() is cluster

    api.patch("Pod", "one", {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
    assert state.objects() is objects
    assert state.cluster().nodes["a"] is cluster.nodes["a"]
    assert list(find_blockers(state.cluster(), START, unattended=True).nodes) == ["a"]


def test_replicas_share_what_they_have_in_common_and_keep_their_own_nodes(api, state):
    api.create(pod("two", "b"))
    api.create(pod("waiting", None))
    cluster = state.cluster()
    one, two = cluster.pods
    assert one.spec is two.spec
    assert [each.node_name for each in (one, two)] == ["a", "b"]
    assert [each["spec"]["nodeName"] for each in cluster.documents["Pod"]] == ["a", "b", None]
    assert [each.name for each in cluster.pending_pods] == ["waiting"]


def test_a_listing_that_fails_part_way_changes_nothing(api, state):
    before = state.cluster()
    api.create(pod("two", "b"))
    api.fails_at_page = ("Pod", 1)
    with pytest.raises(KubernetesError):
        state.cluster()
    assert [copy.parsed for copy in state.mirrors["Pod"].copies()] == before.pods
    api.fails_at_page = None
    assert names(state.cluster()) == ["one", "two"]


def test_a_watch_goes_on_from_the_listing_and_then_from_its_last_event(api, watching):
    api.events.put(("DELETED", api.store.remove(api.get("Pod", "one"))))
    api.events.put(("BOOKMARK", {"metadata": {"resourceVersion": "77"}}))
    api.events.put(None)
    eventually(lambda: len(api.watched_from) == 2)
    assert (api.watched_from, names(watching.cluster()), api.listed.count("Pod")) == (["4", "77"], ["two"], 1)


def test_what_a_broken_watch_missed_is_listed(api, watching):
    api.store.remove(api.get("Pod", "one"))
    api.events.put(KubernetesError("too old resource version", 410))
    eventually(lambda: len(api.watched_from) == 2)
    assert names(watching.cluster()) == ["two"]


def test_a_watch_that_does_not_return_our_own_write_is_given_up(api, watching, monkeypatch):
    monkeypatch.setattr(mirror, "_CATCH_UP_SECONDS", 0.01)
    written = api.get("Pod", "one")
    api.store.remove(written)
    watching.mirrors["Pod"].catch_up(written)
    assert names(watching.cluster()) == ["two"]


def test_a_stalled_watch_hides_no_pod_of_a_node_that_is_to_be_emptied(api, watching):
    api.create(pod("late", "a"))
    assert names(watching.cluster()) == ["one", "two"]
    assert names(watching.before_emptying(["a"])) == ["late", "one"]
    assert names(watching.cluster_afresh()) == ["late", "one", "two"]


@pytest.mark.parametrize(
    ("odd", "blocked"),
    [
        (pod("odd", "a", "lots"), ["a"]),
        (pod_budget("odd", 1) | {"spec": {"selector": ODD}}, ["a"]),
        (
            pod_budget("odd", 1) | {"spec": {"selector": ODD}, "metadata": {"name": "odd", "namespace": "x"}},
            [],
        ),
        ({"kind": "CapacityBuffer", "metadata": {"name": "odd"}, "status": {"replicas": "few"}}, ["a", "b"]),
    ],
)
def test_an_unreadable_object_holds_the_nodes_that_it_may_concern(api, state, odd, blocked):
    api.create(odd)
    reasons = find_blockers(state.cluster(), START, unattended=True).nodes
    assert list(reasons) == blocked
    assert all("odd" in reason and "cannot be read" in reason for reason in reasons.values())


def test_karpenter_takes_the_heaviest_preference_for_a_requirement(api, state):
    preferences = [
        {"weight": weight, "preference": {"matchExpressions": [need(ZONE, "In", zone)]}}
        for weight, zone in ((1, "us-east-1a"), (9, "us-east-1b"))
    ]
    api.create(pod("picky", "a", affinity={"nodeAffinity": {PREFERRED: preferences}}))
    cluster = state.cluster()
    labels = cluster.nodes["a"].labels
    assert [each.spec.selects(labels) for each in cluster.pods] == [True, True]
    assert [each.spec.selects(labels) for each in cluster.as_karpenter_sees_it().pods] == [True, False]


def paths(model, above=()):
    """Of every field that the model reads."""
    for field in model.model_fields.values():
        alias = field.validation_alias
        path = (*above, *(alias.path if isinstance(alias, AliasPath) else [alias]))
        yield path
        for inner in models_in(field.annotation):
            yield from paths(inner, path)


def models_in(annotation):
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


@pytest.mark.parametrize("kind", MODELS)
def test_no_field_that_a_model_reads_is_trimmed_away(kind):
    # These stand in for the pods and the NodeClaims that an export may be missing.
    only_in_files = {"Node": ("status", "images"), "NodePool": ("status", "resources")}.get(kind)
    for path in (each for each in paths(MODELS[kind]) if each[:2] != only_in_files):
        kept = fields_of(kind)
        for name in path:
            assert kept is None or name in kept, path
            kept = kept and kept[name]
