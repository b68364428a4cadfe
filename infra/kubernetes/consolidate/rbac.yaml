apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: zonal-ri-consolidate}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create]}
  # Pods can be evicted, which PodDisruptionBudgets govern, but not deleted.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: zonal-ri-consolidate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-ri-consolidate}
subjects:
  - {kind: ServiceAccount, name: zonal-ri, namespace: zonal-ri}
