{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- $name := include "spillway.name" $ }}
{{- $targets := dict "spillway_requests_waiting" .waitingPerReplica "spillway_requests_running" .runningPerReplica }}
{{- if eq .kind "keda" }}
{{- $url := required "set autoscaling.prometheusUrl to the Prometheus that scrapes these pods" .prometheusUrl }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ $name }}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ .scaleDownSeconds }}
  triggers:
    {{- range $metric, $target := $targets }}
    - type: prometheus
      metadata:
        serverAddress: {{ quote $url }}
        query: sum(avg_over_time({{ $metric }}{namespace="{{ $.Release.Namespace }}",service="{{ $name }}"}[1m]))
        threshold: {{ int $target | quote }}
        # Lost metrics must not read as an idle fleet.
        ignoreNullValues: "false"
    {{- end }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ $name }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: {{ .scaleDownSeconds }}
  metrics:
    {{- range $metric, $target := $targets }}
    - type: Pods
      pods:
        metric:
          name: {{ $metric }}
        target:
          type: AverageValue
          averageValue: {{ int $target | quote }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
