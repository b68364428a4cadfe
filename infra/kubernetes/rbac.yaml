apiVersion: v1
kind: Namespace
metadata:
  name: zonal-ri
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: zonal-ri}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: zonal-ri}
rules:
  # RBAC cannot select by label, so it is sync that keeps to its own objects.
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeoverlays]
    verbs: [list, watch, create, update, delete]
  # It deletes a NodeClaim to call off a launch whose slot was taken.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, delete]}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [list, watch]}
  - {apiGroups: [eks.amazonaws.com], resources: [nodeclasses], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  # To work out what idle slots lose. Moving nodes takes the further rights in refill/.
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  # The Lease is in kube-system, so that installs in different namespaces still elect one leader.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [zonal-ri-sync]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: zonal-ri}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-ri}
subjects:
  - {kind: ServiceAccount, name: zonal-ri, namespace: zonal-ri}
