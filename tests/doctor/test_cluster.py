"""Each test breaks one thing in a cluster that has the shipped manifests, and reads what its check says."""

from datetime import UTC, datetime, timedelta

import pytest

from harness.objects import ON_DEMAND, nodepool, original, types
from harness.world import G5, POOL, A
from tests.doctor.installs import ROLE, as_granted, granted, karpenter, says, shipped
from zonal_ri.doctor import rbac
from zonal_ri.doctor.install import Deployment, Install
from zonal_ri.kube.lease import NAMESPACE, SYNC
from zonal_ri.sandbox.operations import Role

READY = {"status": {"readyReplicas": 1}}


def test_a_wrong_cluster_name_fails_whether_it_is_syncs_or_the_flags(cluster):
    says("cluster-name", "unknown", "No node")
    cluster.add_node()
    says("cluster-name", "failed", "--cluster is staging", "Pass --cluster prod", cluster="staging")
    cluster.add_flags("--cluster=prd")
    says("cluster-name", "failed", "sync's cluster name is prd", "cluster=prod")


def test_nodes_of_another_account_fail_and_untagged_ones_warn(cluster):
    cluster.add_node(instance_id="i-0123456789abcdef0")
    says("cluster-name", "failed", "EC2 knows none", "i-0123456789abcdef0")
    cluster.add_node(tags={})
    says("cluster-name", "warning", "eks:eks-cluster-name")


@pytest.mark.parametrize(
    ("image", "status", "words"),
    [
        ("registry:5000/controller:1.8.3@sha256:1.20.0", "failed", "1.8.3, which is too old"),
        ("controller:v1.10.0", "ok", "v1.10.0"),
        ("controller:latest", "unknown", "names no version"),
    ],
)
def test_karpenters_version_is_read_from_its_image(cluster, image, status, words):
    cluster.put(karpenter(image) | READY)
    says("karpenter", status, words)


def test_a_karpenter_that_is_down_fails_and_auto_mode_needs_none(cluster):
    cluster.set_ready("karpenter", 0)
    says("karpenter", "failed", "0 of 1 replicas")
    cluster.drop("Deployment", "karpenter")
    says("karpenter", "unknown", "No Deployment")
    cluster.unserved = {"EC2NodeClass"}
    says("karpenter", "ok", "Auto Mode")


def test_a_missing_crd_fails_unless_nothing_says_that_the_cluster_is_meant(cluster):
    cluster.unserved |= {"NodeClaim", "EC2NodeClass"}
    says("karpenter", "failed", "NodeClaim", "EC2NodeClass")
    cluster.drop("Deployment", "zonal-ri")
    says("karpenter", "warning")
    says("karpenter", "failed", cluster="prod")


def test_overlays_need_their_crd_and_their_feature_gate(cluster):
    cluster.add_flags("--overlays")
    says("karpenter", "failed", "feature gate is off")
    cluster.put(karpenter(FEATURE_GATES="NodeRepair=false,NodeOverlay=true") | READY)
    says("karpenter", "ok")
    cluster.unserved.add("NodeOverlay")
    says("karpenter", "failed", "NodeOverlay is not served")


def test_sync_warns_while_short_of_replicas_and_fails_with_none(cluster):
    cluster.set_ready("zonal-ri", 1)
    says("sync", "warning", "1 of 2 replicas")
    cluster.set_ready("zonal-ri", 0)
    says("sync", "failed", "kubectl logs -n zonal-ri deploy/zonal-ri")
    cluster.drop("Deployment", "zonal-ri")
    says("sync", "warning", "Install the chart")
    says("rbac", "unknown", "Install the chart")


def test_a_second_install_warns(cluster):
    plain = cluster.get("Deployment", "zonal-ri")
    for release in ("a", "b"):
        of_a_chart = {"name": f"{release}-zonal-ri", "labels": {"app.kubernetes.io/name": "zonal-ri"}}
        cluster.put(plain | {"metadata": plain["metadata"] | of_a_chart})
    says("sync", "warning", "also installed")


@pytest.mark.parametrize("setting", [{"ZONAL_RI_TABLE": "older"}, {"AWS_DEFAULT_REGION": "us-west-2"}])
def test_a_sync_that_reads_another_ledger_fails(cluster, setting):
    cluster.configure(**setting)
    says("sync", "failed", *setting.values(), "doctor checked")


def test_syncs_role_is_found_by_irsa_or_pod_identity_and_each_denied_action_is_named(cluster, world):
    operations = world.sandbox.operations
    operations.roles[ROLE] = Role(
        ["ec2:*", "pricing:*", "savingsplans:*", "organizations:*", "dynamodb:Query"]
    )
    says("sync-role", "failed", ROLE, "denied dynamodb:UpdateItem.", "SchedulerPolicyArn")
    operations.pod_identities.clear()
    says("sync-role", "warning", "no Pod Identity association")
    operations.roles[ROLE] = Role(["*"], denied_by_organization=["pricing:*"])
    cluster.patch(
        "ServiceAccount", "zonal-ri", {"metadata": {"annotations": {"eks.amazonaws.com/role-arn": ROLE}}}
    )
    says("sync-role", "warning", "service control policy may deny it pricing:GetProducts")


@pytest.mark.parametrize("components", [(), ("refill",), ("refill", "consolidate")])
def test_the_rights_that_are_asked_for_are_those_that_are_shipped(cluster, components):
    cluster.install(*components)
    cluster.add_flags("--overlays")  # whose rights are always shipped
    install = Install(Deployment.of(cluster, cluster.get("Deployment", "zonal-ri"), "sync"), [])
    objects = shipped(*components)
    assert set(map(as_granted, rbac.of_sync(install))) == granted(objects, "zonal-ri")
    assert set(map(as_granted, rbac.of_watchdog(install))) == granted(objects, "zonal-ri-watchdog")


def test_a_flag_without_its_rights_fails_for_sync_and_for_the_watchdog(cluster):
    cluster.install("refill")
    says("rbac", "ok")
    cluster.add_flags("--consolidate")
    of_sync = "zonal-ri/zonal-ri may not create NodeClaim; get Pod; create Pod/eviction."
    says("rbac", "failed", of_sync, "zonal-ri-watchdog may not get Lease kube-system/zonal-ri-moves")


@pytest.mark.parametrize("kind", ["SubjectAccessReview", "Deployment"])
def test_rbac_is_unknown_to_a_user_who_may_not_look(cluster, kind):
    cluster.forbidden.add(kind)
    says("rbac", "unknown", kind, "as a user who has that right")


def test_a_leader_must_be_seen_to_finish_a_pass(cluster):
    says("leader", "ok", cluster.lease.identity)
    cluster.meanwhile = lambda: cluster.finish_a_pass(not_set=["zonal-ri-gpu"])
    says("leader", "failed", "could not write zonal-ri-gpu")
    cluster.meanwhile = cluster.lease.contend
    says("leader", "warning", "renews", "finished no pass")


def test_a_leader_that_has_died_or_left_fails(cluster):
    cluster.finish_a_pass()
    cluster.meanwhile = lambda: None
    long_ago = (datetime.now(UTC) - timedelta(minutes=5)).isoformat()
    cluster.patch("Lease", SYNC, {"spec": {"renewTime": long_ago}}, NAMESPACE)
    says("leader", "failed", "5 minutes ago", "nobody has taken over")
    cluster.patch("Lease", SYNC, {"spec": {"holderIdentity": None}}, NAMESPACE)
    says("leader", "failed", "Nobody holds")


def test_a_watchdog_that_is_down_fails_and_a_missing_one_warns(cluster):
    cluster.set_ready("zonal-ri-watchdog", 0)
    says("watchdog", "failed", "caps would stay open")
    cluster.drop("Deployment", "zonal-ri-watchdog")
    says("watchdog", "warning", "watchdog.enabled=true")


def test_a_dry_run_needs_no_leader_and_must_have_no_watchdog(cluster):
    cluster.add_flags("--dry-run")
    cluster.lease.release()
    says("leader", "ok", "takes no Lease")
    says("watchdog", "warning", "closes every cap")


def test_having_no_nodepool_opted_in_warns(cluster):
    cluster.put(nodepool("gpu", ON_DEMAND))
    says("nodepools", "warning", "zonal-ri/enabled=true")


def test_a_nodepool_that_is_opted_in_and_left_out_gets_syncs_own_reason(cluster, world):
    world.reserve(2)
    cluster.put(original("fixed", ON_DEMAND, replicas=2))
    cluster.put(nodepool("web", ON_DEMAND))
    (reason,) = (note for note in cluster.sync().notes if "fixed" in note)
    says("nodepools", "warning", reason, "Not labelled zonal-ri/enabled=true: web", "can fill 1 of 1 pool")


def test_a_pool_out_of_every_nodepools_reach_warns_only_while_a_slot_is_idle(cluster, world):
    world.reserve(1)
    cluster.put(original("gpu", ON_DEMAND, types("g4dn.xlarge")))
    says("nodepools", "warning", f"{POOL} is left out of NodePool gpu")
    world.ec2.launch(G5, A)
    world.sweep()
    says("nodepools", "ok", f"{POOL} is left out of NodePool gpu")


def test_a_generated_nodepool_that_is_missing_warns_and_one_without_its_label_fails(cluster, world):
    world.reserve(2)
    says("nodepools", "warning", "sync has not made zonal-ri-gpu-")
    (made,) = cluster.sync().changes
    cluster.patch("NodePool", made.name, {"metadata": {"labels": {"zonal-ri/generated": None}}})
    says("nodepools", "failed", "has lost its label")


def test_with_no_ledger_the_nodepools_are_still_judged(cluster):
    annotated = {"labels": {"zonal-ri/enabled": "true"}, "annotations": {"zonal-ri/allow-accelerated": "yes"}}
    cluster.put(original("gpu", ON_DEMAND, metadata=annotated))
    says("nodepools", "warning", "NodePool gpu is held", "'yes'", "no table was named", table=None)


def test_the_commitments_are_read_with_syncs_flags_unless_doctor_has_its_own(cluster, world):
    world.sandbox.organization.add("210987654321", "research")
    says("commitments", "warning", "sync reads only its own account", organization=True)
    cluster.add_flags("--organization")
    says("commitments", "ok", "Read 2 accounts")
