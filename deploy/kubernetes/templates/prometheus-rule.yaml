{{- with .Values.prometheusRule.file }}
{{- $groups := (fromYaml .).groups | required "prometheusRule.file holds no rule groups; give it with --set-file" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "spillway.metadata" (list $ $.Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
