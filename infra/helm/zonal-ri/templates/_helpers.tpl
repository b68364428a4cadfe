{{- define "zonal-ri.name" -}}
{{- contains "zonal-ri" .Release.Name | ternary .Release.Name (printf "%s-zonal-ri" .Release.Name) -}}
{{- end }}

{{- define "zonal-ri.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "zonal-ri.name" .) -}}
{{- end }}

{{- define "zonal-ri.selector" -}}
app.kubernetes.io/name: zonal-ri
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "zonal-ri.labels" -}}
{{ include "zonal-ri.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of a namespaced object. Takes the root context, and further labels. */}}
{{- define "zonal-ri.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "zonal-ri.name" $root | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "zonal-ri.labels" $root | fromYaml | merge (deepCopy (index . 1)) | toYaml | nindent 2 }}
{{- end }}

{{/* Binds a ClusterRole to the service account. Takes the root context, and the role's name. */}}
{{- define "zonal-ri.binding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ index . 1 | quote }}
  labels: {{- include "zonal-ri.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ index . 1 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "zonal-ri.serviceAccount" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}

{{- define "zonal-ri.args" -}}
- karpenter
- sync
- "--host=::"
{{- if (.Values.consolidate).enabled }}
- --consolidate
{{- end }}
{{- with .Values.refill }}
{{- if .enabled }}
- --refill
{{- end }}
- --refill-after={{ .after }}
- --min-saving={{ .minSaving }}
- --max-moves={{ .maxMoves }}
- --min-fill={{ .minFill }}
- {{ ternary "--move-spot" "--no-move-spot" .moveSpot }}
{{- end }}
{{- with .Values.commitments }}
{{- if eq .read "organization" }}
- --organization
{{- if .role }}
- {{ printf "--role=%s" .role | quote }}
{{- end }}
{{- end }}
{{- range .noSharing }}
- --no-sharing={{ . }}
{{- end }}
{{- if hasKey . "computePlansElsewhere" }}
- --compute-plans-elsewhere={{ .computePlansElsewhere }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
