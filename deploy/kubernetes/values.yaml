# No registry has this image: build docker/Dockerfile and push it to your own.
image:
  repository: spillway
  # Empty means VERSION-cuda13, or VERSION-cpu with the GPU off.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Hugging Face id, or /models/NAME with models.existingClaim. Empty means the server's default,
# ibm-granite/granite-3.1-1b-a400m-instruct, which downloads 2.7 GB and fits the requests below.
model: ""
# More flags of `spillway serve`, such as {max-batch: 64, vllm-metrics: true}.
flags:
  log-format: json
# A Secret whose keys become variables: HF_TOKEN and SPILLWAY_API_KEY.
existingSecret: ""
tls:
  # A Secret of the type kubernetes.io/tls. Both ports then speak TLS only. A pod reads it at start.
  existingSecret: ""
# More variables, as a container's `env` takes them.
env: []

# Without autoscaling.
replicas: 1
# How long open requests may go on when a pod stops. The grace period is 15 s more.
drainSeconds: 30

# One card for each replica.
gpu:
  enabled: true
  resource: nvidia.com/gpu
# Set a memory limit for a model with offloaded experts, which otherwise counts on the node's RAM.
resources:
  requests:
    cpu: 2
    memory: 4Gi

# Downloads and experts on disk. Without a claim, each new pod downloads the model again.
cache:
  # A size, such as 50Gi, makes a claim, which `helm uninstall` leaves behind.
  size: ""
  storageClass: ""
  # ReadWriteOnce allows one replica, and stops the old pod before it starts a new one.
  # More replicas need ReadWriteMany, with working file locks.
  accessMode: ReadWriteOnce
  # In place of a size.
  existingClaim: ""
# Mounted read-only at /models.
models:
  existingClaim: ""
# As a pod and a container take them, such as for a chat template or a file of keys.
extraVolumes: []
extraVolumeMounts: []

grpc:
  enabled: true
service:
  type: ClusterIP
  httpPort: 8000
  grpcPort: 8001
  annotations: {}

# For HTTP only. It needs an API key, from existingSecret, env or flags.api-key-file.
# It leads, through the Service NAME-public, only to pods that would not start without one.
ingress:
  enabled: false
  className: ""
  host: ""
  # A Secret of the type kubernetes.io/tls. Without it, keys may cross the network in the clear.
  tlsSecret: ""
  # Prefixes. `/` adds the chat page, but also /metrics and /health, which need no key.
  paths: [/v1]
  # For when something in front of the server checks clients.
  allowWithoutKey: false
  # Tokens must not be buffered, a reply may be silent for long, and prompts are large.
  # Give another controller the equivalents of these.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m

# The server never calls Kubernetes, so no token is mounted. An account can give it a cloud identity.
serviceAccount:
  create: false
  # Empty means the release's name if one is created, and otherwise the namespace's default.
  name: ""
  annotations: {}

# These two need the Prometheus Operator, and the labels that it selects by.
serviceMonitor:
  enabled: false
  interval: 15s
  # With TLS. The default verifies nothing, since a certificate seldom names a pod's address.
  tlsConfig: {}
  labels: {}
prometheusRule:
  # --set-file prometheusRule.file=deploy/prometheus/alerts.yml
  file: ""
  labels: {}

autoscaling:
  enabled: false
  # `keda` asks Prometheus itself. `hpa` needs an adapter that offers both gauges as pod metrics.
  kind: keda
  prometheusUrl: ""
  minReplicas: 1
  maxReplicas: 4
  # Replicas are added until each has at most this many sequences waiting,
  waitingPerReplica: 4
  # and this many running. Without it, a busy fleet would shrink whenever its queue emptied.
  runningPerReplica: 64
  # A replica is slow to come back, so it goes only after this long without need.
  scaleDownSeconds: 600

# A rollout needs one spare GPU. With none, swap these two numbers.
strategy:
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
