{{- define "spillway.name" -}}
{{- $name := ternary .Release.Name (printf "%s-spillway" .Release.Name) (contains "spillway" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "spillway.selector" -}}
app.kubernetes.io/name: spillway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "spillway.needsKey" -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.allowWithoutKey) }}true{{ end -}}
{{- end }}

{{/* Unlike the selector above, it leaves out pods of an earlier rollout that may have no key. */}}
{{- define "spillway.podSelector" -}}
{{ include "spillway.selector" . }}
{{- if include "spillway.needsKey" . }}
spillway/requires-api-key: "true"
{{- end }}
{{- end }}

{{- define "spillway.scheme" -}}
{{- if .Values.tls.existingSecret }}https{{ else }}http{{ end -}}
{{- end }}

{{- define "spillway.serviceAccount" -}}
{{- with .Values.serviceAccount }}{{ .name | default (ternary (include "spillway.name" $) "" .create) }}{{ end -}}
{{- end }}

{{/* Not empty if a flag or `env` gives the server a key. */}}
{{- define "spillway.keyOutsideSecret" -}}
{{- get .Values.flags "api-key-file" | default "" -}}
{{- range .Values.env }}
{{- if and (has .name (list "SPILLWAY_API_KEY" "SPILLWAY_API_KEY_FILE")) (or .value .valueFrom) }}{{ .name }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list $ MORE_LABELS). */}}
{{- define "spillway.metadata" -}}
{{- $root := first . -}}
name: {{ include "spillway.name" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "spillway.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- with last . }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Flags go as arguments, so that a misspelt one stops the pod. A variable would only warn. */}}
{{- define "spillway.args" -}}
{{- $taken := dict
  "model" "the value `model`"
  "drain-timeout" "the value `drainSeconds`, which the grace period follows"
  "api-key" "SPILLWAY_API_KEY in `existingSecret`"
  "tls-cert" "the value `tls.existingSecret`"
  "tls-key" "the value `tls.existingSecret`"
  "host" "the values under `service`"
  "http-port" "the value `service.httpPort`"
  "port" "the value `service.httpPort`"
  "no-grpc" "the value `grpc.enabled`"
  "grpc-port" "the value `service.grpcPort`" -}}
- serve
- --host=0.0.0.0
{{- /* Requests still come until every node has heard that the pod is going. */}}
- --drain-delay=5
- --drain-timeout={{ int .Values.drainSeconds }}
{{- if .Values.tls.existingSecret }}
- --tls-cert=/tls/tls.crt
- --tls-key=/tls/tls.key
{{- end }}
{{- /* Helm cannot see whether a Secret lacks the key, or holds an empty one. */}}
{{- if include "spillway.needsKey" . }}
- --require-api-key
{{- end }}
{{- if not .Values.grpc.enabled }}
- --no-grpc
{{- end }}
{{- with .Values.model }}
- {{ printf "--model=%s" . | quote }}
{{- end }}
{{- if and .Values.gpu.enabled (not .Values.flags.device) }}
- --device=cuda
{{- end }}
{{- range $flag, $value := .Values.flags }}
{{- if hasKey $taken $flag }}
{{- fail (printf "flags.%s cannot be set; use %s" $flag (get $taken $flag)) }}
{{- else if kindIs "bool" $value }}
{{- if $value }}
- {{ printf "--%s" $flag | quote }}
{{- end }}
{{- else if kindIs "string" $value }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- else }}
{{- /* As plain text, a million would read 1e+06. */}}
- {{ printf "--%s=%s" $flag (toJson $value) | quote }}
{{- end }}
{{- end }}
{{- end }}
