# Against `zonal-ri sandbox`: zonal-ri place -f examples/nodeclaims.yaml
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: training}
spec:
  requirements:
    - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
    - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
  resources:
    requests: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: web}
spec:
  requirements: []
  resources:
    requests: {cpu: 500m, memory: 1Gi}
