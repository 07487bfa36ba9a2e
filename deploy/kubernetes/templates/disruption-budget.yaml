# Nodes are drained one replica at a time, since each is slow to come back.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "spillway.metadata" (list $ dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "spillway.selector" . | nindent 6 }}
