{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "set ingress.host to the name that clients will call" .host }}
{{- if not (or .allowWithoutKey $.Values.existingSecret (include "spillway.keyOutsideSecret" $)) }}
{{- fail "the ingress would expose a server without an API key; put SPILLWAY_API_KEY in a Secret and set existingSecret, or set ingress.allowWithoutKey if something else checks clients" }}
{{- end }}
{{- $annotations := deepCopy (.annotations | default dict) }}
{{- if $.Values.tls.existingSecret }}
{{- $annotations = merge $annotations (dict "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS") }}
{{- end }}
{{- $service := printf "%s-public" (include "spillway.name" $ | trunc 56 | trimSuffix "-") }}
{{- /* Older pods serve until the new ones are ready, so the main Service may lead to one without a key. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- /* With the usual labels, the ServiceMonitor would scrape each pod twice. */}}
  labels:
    app.kubernetes.io/instance: {{ $.Release.Name | quote }}
spec:
  {{- /* Some controllers reach pods only through the nodes' ports. */}}
  type: {{ ternary "ClusterIP" "NodePort" (eq $.Values.service.type "ClusterIP") }}
  selector:
    {{- include "spillway.podSelector" $ | nindent 4 }}
  ports:
    - name: http
      port: {{ $.Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ include "spillway.scheme" $ }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ quote . }}
            pathType: Prefix
            backend:
              service:
                name: {{ $service }}
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
