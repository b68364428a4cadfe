{{- $name := include "zonal-ri.name" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "zonal-ri.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "zonal-ri.labels" . | nindent 4 }}
  {{- $annotations := deepCopy .Values.serviceAccount.annotations }}
  {{- with .Values.serviceAccount.roleArn }}
  {{- $_ := set $annotations "eks.amazonaws.com/role-arn" . }}
  {{- end }}
  annotations: {{- toYaml $annotations | nindent 4 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "zonal-ri.labels" . | nindent 4 }}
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
  # To work out what idle slots lose. Moving nodes takes the further rights below.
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
{{ include "zonal-ri.binding" (list . $name) }}
{{- if or .Values.refill.enabled (.Values.consolidate).enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-refill" $name | quote }}
  labels: {{- include "zonal-ri.labels" . | nindent 4 }}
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
{{ include "zonal-ri.binding" (list . (printf "%s-refill" $name)) }}
{{- end }}
{{- if (.Values.consolidate).enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-consolidate" $name | quote }}
  labels: {{- include "zonal-ri.labels" . | nindent 4 }}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create]}
  # Pods can be evicted, which PodDisruptionBudgets govern, but not deleted.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
{{ include "zonal-ri.binding" (list . (printf "%s-consolidate" $name)) }}
{{- end }}
