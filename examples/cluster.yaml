# Against `zonal-ri sandbox`: zonal-ri savings --organization -f examples/cluster.yaml
kind: List
items:
  - kind: NodePool
    metadata: {name: default}
    spec:
      template:
        spec:
          requirements:
            - {key: node.kubernetes.io/instance-type, operator: In, values: [c5a.xlarge, m6a.xlarge]}
  - kind: Node
    metadata:
      name: first
      labels: &labels
        karpenter.sh/nodepool: default
        karpenter.sh/capacity-type: on-demand
        node.kubernetes.io/instance-type: c5a.xlarge
        topology.kubernetes.io/zone: us-east-1a
    spec: {providerID: "aws:///us-east-1a/i-0aaaaaaaaaaaaaaaa"}
    status: &status
      allocatable: {cpu: 3920m, memory: 6584Mi, pods: "58"}
  - kind: Node
    metadata: {name: second, labels: *labels}
    spec: {providerID: "aws:///us-east-1a/i-0bbbbbbbbbbbbbbbb"}
    status: *status
  - kind: Pod
    metadata: {name: cache-1, ownerReferences: &owners [{kind: ReplicaSet, name: cache}]}
    spec:
      nodeName: first
      containers: &containers
        - resources: {requests: {cpu: 1600m, memory: 6000Mi}}
  - kind: Pod
    metadata: {name: cache-2, ownerReferences: *owners}
    spec: {nodeName: second, containers: *containers}
  - kind: NodePool
    metadata: {name: gpu}
    spec:
      template:
        spec:
          taints: &gpus-only [{key: nvidia.com/gpu, effect: NoSchedule}]
          requirements:
            - {key: node.kubernetes.io/instance-type, operator: In, values: [g4dn.xlarge, g5.xlarge]}
  - kind: Node
    metadata:
      name: third
      labels: {<<: *labels, karpenter.sh/nodepool: gpu, node.kubernetes.io/instance-type: g4dn.xlarge}
    spec: {providerID: "aws:///us-east-1a/i-0cccccccccccccccc", taints: *gpus-only}
    status:
      allocatable: {cpu: 3920m, memory: 14Gi, pods: "29", nvidia.com/gpu: "1"}
  - kind: Pod
    metadata: {name: train-1, ownerReferences: [{kind: Job, name: train}]}
    spec:
      nodeName: third
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - resources: {requests: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}}
