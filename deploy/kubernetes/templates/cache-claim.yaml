{{- with .Values.cache }}
{{- if .size }}
{{- if .existingClaim }}
{{- fail "set cache.size to make a claim, or cache.existingClaim to use one, but not both" }}
{{- end }}
{{- if and (eq .accessMode "ReadWriteOnce") (or $.Values.autoscaling.enabled (gt (int $.Values.replicas) 1)) }}
{{- fail "replicas on several nodes cannot share a ReadWriteOnce claim; set cache.accessMode to ReadWriteMany" }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
  annotations:
    # The downloads outlive `helm uninstall`, as a StatefulSet's claims would.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .size }}
{{- end }}
{{- end }}
