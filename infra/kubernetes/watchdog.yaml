# The watchdog closes the caps when sync is gone. `kubectl delete -k` takes its rights before it can,
# so uninstall in the order that docs/karpenter.md gives.
apiVersion: v1
kind: ServiceAccount
metadata: {name: zonal-ri-watchdog}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: zonal-ri-watchdog}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [zonal-ri-sync], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: zonal-ri-watchdog}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-ri-watchdog}
subjects:
  - {kind: ServiceAccount, name: zonal-ri-watchdog, namespace: zonal-ri}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: zonal-ri-watchdog}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: zonal-ri-watchdog}
  template:
    metadata:
      labels: {app.kubernetes.io/name: zonal-ri-watchdog}
    spec:
      serviceAccountName: zonal-ri-watchdog
      terminationGracePeriodSeconds: 60 # its last watch takes 20
      # kube-scheduler prefers a node without sync. Karpenter lets it join both replicas, so it keeps
      # no node for this pod alone, as it would for an anti-affinity.
      topologySpreadConstraints:
        - maxSkew: 2
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: zonal-ri}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: watchdog
          image: zonal-ri
          args: [karpenter, watchdog]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
