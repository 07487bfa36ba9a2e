{{- $gpu := .Values.gpu -}}
{{- $scheme := include "spillway.scheme" . | upper -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- if $gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict $gpu.resource 1)) -}}
{{- end -}}
{{- $cache := .Values.cache -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # A new pod may have a long download ahead.
  progressDeadlineSeconds: 21600
  {{- /* On another node, a new pod would wait forever for the old one's volume. */}}
  {{- if or (eq (.Values.strategy.type | default "") "Recreate") (and $cache.size (eq $cache.accessMode "ReadWriteOnce")) }}
  strategy:
    type: Recreate
  {{- else }}
  strategy:
    {{- toYaml .Values.strategy | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "spillway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spillway.podSelector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # A Service named spillway would give its pods variables such as SPILLWAY_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- with include "spillway.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "runtimeClassName" "priorityClassName" "nodeSelector" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if or $gpu.enabled .Values.tolerations }}
      tolerations:
        {{- if $gpu.enabled }}
        - {key: {{ $gpu.resource | quote }}, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: spillway
          {{- $tag := printf "%s-%s" .Chart.AppVersion (ternary "cuda13" "cpu" $gpu.enabled) }}
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default $tag }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "spillway.args" . | nindent 12 }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if .Values.grpc.enabled }}
            - {name: grpc, containerPort: 8001}
            {{- end }}
          # The port opens before the model is fetched, so no probe puts a limit on a download.
          startupProbe:
            httpGet: {path: /health/live, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: http, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          # Puts the cause of a failed start in `kubectl describe`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.models.existingClaim }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cache
          {{- with ternary (include "spillway.name" .) $cache.existingClaim (not (empty $cache.size)) }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.models.existingClaim }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
