# docs/deployment.md says how to install and upgrade. values.schema.json refuses any other name.

image:
  # The name under which you pushed the image.
  repository: quorate
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Three survive the loss of one, and five of two. A later change does not change the membership.
replicas: 3

# Names every object. Empty for the release's name, with `-quorate` added if it lacks that word.
fullnameOverride: ""

# A Secret of yours with the keys cluster-secret, check-token and admin-token. Empty for the
# StatefulSet's name.
existingSecret: ""

# Whether that Secret also has the key webhook-secret.
webhooks: false

# The policy of a new cluster: `--set-file firstPolicy=policy.toml`. Later changes go through
# `quorate policy apply`. If empty, it is the key policy.toml in a ConfigMap of yours that has the
# StatefulSet's name.
firstPolicy: ""

tls:
  # A Secret with the keys ca.crt, tls.crt and tls.key. Turns on HTTPS, and mutual TLS between peers.
  existingSecret: ""

envoy:
  # Serves Envoy's gRPC services on port 7600.
  enabled: false
  # A Secret with the key ca.crt. A client certificate of that authority then stands for a check token
  # on that port. Needs `tls`.
  clientCaSecret: ""

service:
  type: ClusterIP
  annotations: {}

# Fixed at the first install.
persistence:
  size: 20Gi
  # Empty for the default class.
  storageClass: ""

# No limits: throttling delays heartbeats, and all nodes would run out of memory together.
resources:
  requests:
    cpu: "1"
    memory: 1Gi

# `required` gives each pod its own machine. `preferred` lets them share one, for a trial.
antiAffinity: required
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# How long an updated pod must be ready before the next is stopped.
minReadySeconds: 10

# The longest that a pod which is told to stop keeps running because the quorum needs it.
terminationGracePeriodSeconds: 86400

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  # Those by which your Prometheus selects its monitors.
  labels: {}

# Any other flag of `quorate serve` as QUORATE_<FLAG>, and the OTEL_* variables, as in a container's `env`.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
