{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "spillway.metadata" (list $ .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  # Gives job="spillway", which the dashboard and the alerts select.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "spillway.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        {{- .Values.serviceMonitor.tlsConfig | default (dict "insecureSkipVerify" true) | toYaml | nindent 8 }}
      {{- end }}
{{- end }}
