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
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeoverlays], verbs: [list]}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [list]}
  - {apiGroups: [eks.amazonaws.com], resources: [nodeclasses], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list]}
  # Launching and removing nodes.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, create, patch, delete]}
  # Steering pods. They can be evicted, which PodDisruptionBudgets govern, but not deleted.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # The Lease that keeps it from running beside a refill, or beside itself.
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
