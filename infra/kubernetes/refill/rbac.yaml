apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: zonal-ri-refill}
rules:
  # Refill annotates a NodeClaim, and Karpenter does the rest. It can evict no pod itself.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, patch]}
  # To take off the taints and annotations that a killed `consolidate --apply` has left.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [zonal-ri-moves]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: zonal-ri-refill}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-ri-refill}
subjects:
  - {kind: ServiceAccount, name: zonal-ri, namespace: zonal-ri}
