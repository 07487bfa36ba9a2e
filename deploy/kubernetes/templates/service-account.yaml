{{- with .Values.serviceAccount }}
{{- if .create }}
{{- $metadata := include "spillway.metadata" (list $ dict) | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- set $metadata "name" (include "spillway.serviceAccount" $) | toYaml | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
