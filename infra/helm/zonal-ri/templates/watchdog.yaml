{{- /* An upgrade with --reuse-values has no such section, and still gets the watchdog. */}}
{{- $settings := .Values.watchdog | default (dict "enabled" true) }}
{{- /* A dry run gives no heartbeat, and must change nothing. */}}
{{- if and $settings.enabled (not (has "--dry-run" .Values.extraArgs)) }}
{{- $name := printf "%s-watchdog" (include "zonal-ri.name" .) }}
{{- $selector := dict "app.kubernetes.io/name" "zonal-ri-watchdog" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (deepCopy $selector) (include "zonal-ri.labels" . | fromYaml) }}
{{- /* The account and its rights outlast `helm uninstall`, so that the watchdog can hold the caps as it stops. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [zonal-ri-sync], verbs: [get]}
  {{- if or .Values.refill.enabled (.Values.consolidate).enabled }}
  # To cancel a refill that nobody is following.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, patch]}
  {{- end }}
  {{- if (.Values.consolidate).enabled }}
  # To take sync's taints off, unless `consolidate --apply` is using them.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [zonal-ri-moves], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) .Values.podLabels | toYaml | nindent 8 }}
      {{- with omit .Values.podAnnotations "karpenter.sh/do-not-disrupt" }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      terminationGracePeriodSeconds: 60 # its last watch takes 20
      {{- range $field, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      # kube-scheduler prefers a node without sync. Karpenter lets it join all the replicas, so it keeps
      # no node for this pod alone, as it would for an anti-affinity.
      topologySpreadConstraints:
        - maxSkew: {{ max 2 .Values.replicas }}
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "zonal-ri.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: watchdog
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - karpenter
            - watchdog
            {{- with $settings.after }}
            - --after={{ . }}
            {{- end }}
          resources: {{- toYaml ($settings.resources | default dict) | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
