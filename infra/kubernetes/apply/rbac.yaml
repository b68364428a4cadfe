# For a Job or a CronJob. For a person, bind the ClusterRole to their group instead.
apiVersion: v1
kind: ServiceAccount
metadata: {name: zonal-ri-apply, namespace: zonal-ri}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: zonal-ri-apply}
rules:
  # What a plan is made from. No NodePool can be written.
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeoverlays], verbs: [list, watch]}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [list, watch]}
  - {apiGroups: [eks.amazonaws.com], resources: [nodeclasses], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  # Launching and removing nodes.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, create, patch, delete]}
  # Steering pods. They can be evicted, which PodDisruptionBudgets govern, but not deleted.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # The Lease that keeps it from running beside sync's moves or beside itself, and has the record of moves.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [zonal-ri-moves]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: zonal-ri-apply}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-ri-apply}
subjects:
  - {kind: ServiceAccount, name: zonal-ri-apply, namespace: zonal-ri}
