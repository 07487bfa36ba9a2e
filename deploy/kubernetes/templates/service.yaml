apiVersion: v1
kind: Service
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "spillway.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ include "spillway.scheme" . }}
    {{- if .Values.grpc.enabled }}
    - name: grpc
      port: {{ .Values.service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ if .Values.tls.existingSecret }}tls{{ else }}kubernetes.io/h2c{{ end }}
    {{- end }}
