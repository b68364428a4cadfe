"""Karpenter's scheduling simulation: first fit, largest pod first."""

from collections import Counter

from harness.standin.pods import Host, Topology
from harness.standin.view import HASH, HASH_VERSION, reference_to, spelled
from zonal_ri.kube.labels import CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE

_MOST_TYPES = 60  # in one launch


class NewNode(Host):
    """A NodeClaim to be. Each pod narrows the offerings that it could be launched as."""

    def __init__(self, name, nodepool, offerings, options):
        super().__init__(name, offerings.labels | {HOSTNAME: name}, offerings.taints, {})
        self.nodepool = nodepool
        self.offerings = offerings
        self.options = options
        self.requests = Counter()
        self.custom_labels = {}

    def take(self, pod, topology):
        offerings = self.offerings
        shape = pod.shape
        options = self.options & offerings.accepting(shape)
        for resource, amount in shape.requests.items():
            if options:
                options &= offerings.holding(resource, self.requests[resource] + amount)
        if not options or not self.ports_are_free(shape):
            return False
        custom = offerings.custom_labels_for(shape) if shape.selective else {}
        if any(self.custom_labels.get(key, value) != value for key, value in custom.items()):
            return False

        # A rule about zones can be kept only by settling the node's zone.
        choices = [{}]
        if ZONE in shape.topology_keys:
            choices = [{ZONE: zone} for zone in offerings.values(ZONE, options)]
        for choice in choices:
            labels = self.labels | custom | choice
            if topology.allows(pod, labels):
                self.options = options & offerings.labelled(ZONE, choice[ZONE]) if choice else options
                self.labels = labels
                self.custom_labels |= custom
                self.requests.update(shape.requests)
                self.pods.append(pod)
                return True
        return False

    def manifest(self, view):
        nodepool = view.nodepool_manifests[self.nodepool]
        template = nodepool["spec"]["template"]
        settled = {
            key: self.offerings.values(key, self.options)[:_MOST_TYPES]
            for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE)
        }
        requirements = [each for each in template["spec"]["requirements"] if each["key"] not in settled]
        requirements += [{"key": key, "operator": "In", "values": values} for key, values in settled.items()]
        requests = Counter(self.requests)
        for daemon in view.daemons.values():
            if not self.options & ~self.offerings.accepting(daemon):
                requests.update(daemon.requests)
        hashes = {key: nodepool["metadata"]["annotations"][key] for key in (HASH, HASH_VERSION)}
        class_label = {"karpenter.k8s.aws/ec2nodeclass": template["spec"]["nodeClassRef"]["name"]}
        return {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodeClaim",
            "metadata": {
                "generateName": f"{self.nodepool}-",
                "labels": self.offerings.labels | self.custom_labels | class_label,
                "annotations": template.get("metadata", {}).get("annotations", {}) | hashes,
                "ownerReferences": [reference_to(nodepool)],
            },
            "spec": template["spec"]
            | {"requirements": requirements, "resources": {"requests": spelled(requests)}},
        }


class Packing:
    """Where `pods` would go if the machines named in `without` were gone."""

    def __init__(self, view, market, pods, without):
        self._view = view
        self._market = market
        self._staying = [machine for machine in view.machines.values() if machine.name not in without]
        self._staying.sort(key=lambda machine: (not machine.initialized, machine.name))
        self._existing = [machine.host() for machine in self._staying]
        self._hosts = list(self._existing)
        self._headroom = {}
        zones = {zone for each in market.of_nodepool.values() for zone in each.values(ZONE, each.all)}
        self._topology = Topology(self._hosts, pods, {ZONE: zones, HOSTNAME: ["a new node"]})
        self.new_nodes = []
        self.placed = {}  # the name of an existing machine, by the pod's uid
        self.stranded = []
        for pod in sorted(pods, key=_largest_first):
            if not (self._on_existing(pod) or self._on_new(pod) or self._on_another(pod)):
                self.stranded.append(pod)

    def _on_existing(self, pod):
        shape = pod.shape
        for host in self._existing:
            fits = host.has_room(shape) and shape.accepts(host.labels, host.taints)
            if fits and self._topology.allows(pod, host.labels):
                host.add(pod)
                self.placed[pod.uid] = host.name
                return True
        return False

    def _on_new(self, pod):
        emptiest_first = sorted(self.new_nodes, key=lambda node: len(node.pods))
        return any(node.take(pod, self._topology) for node in emptiest_first)

    def _on_another(self, pod):
        """The first NodePool that fits gets the pod, whatever a later one would cost."""
        nodepools = self._view.nodepools.values()
        for nodepool in sorted(nodepools, key=lambda each: (each.spec.weight, each.name), reverse=True):
            if nodepool.static or nodepool.metadata.deletion_timestamp:
                continue
            offerings = self._market.of_nodepool[nodepool.name]
            options = self._market.available(offerings)
            headroom = self._headroom_of(nodepool)
            for resource, left in headroom.items():
                options &= offerings.within(resource, left)
            node = NewNode(f"new-{len(self.new_nodes)}", nodepool.name, offerings, options)
            if node.take(pod, self._topology):
                # Its type is not settled yet, so it is charged as the largest that it could be.
                for resource in headroom:
                    headroom[resource] -= offerings.largest(resource, node.options)
                self.new_nodes.append(node)
                self._hosts.append(node)
                return True
        return False

    def _headroom_of(self, nodepool):
        if nodepool.name not in self._headroom:
            own = [machine for machine in self._staying if machine.nodepool == nodepool.name]
            headroom = {
                resource: limit - sum(machine.capacity.get(resource, 0) for machine in own)
                for resource, limit in nodepool.spec.limits.items()
            }
            if "nodes" in headroom:  # no type has this resource, so one pass can overshoot the limit
                headroom["nodes"] -= 1000 * (len(own) + 1)
            self._headroom[nodepool.name] = headroom
        return self._headroom[nodepool.name]


def _largest_first(pod):
    requests = pod.shape.requests
    return -requests.get("cpu", 0), -requests.get("memory", 0), pod.name
