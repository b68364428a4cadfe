# These three and the image are all that must be set.
cluster: "" # the EKS cluster's name, as in its instances' tags
table: "" # the stack's TableName
region: ""

image:
  repository: "" # where you pushed the image of infra/Dockerfile
  tag: "" # the chart's appVersion by default
  pullPolicy: IfNotPresent
imagePullSecrets: []

serviceAccount:
  create: true
  name: "" # zonal-ri, for a release of that name. An EKS Pod Identity association names it
  roleArn: "" # for IRSA. Pod Identity needs nothing here
  annotations: {}

# Moves running pods of opted-in NodePools into idle slots. Its rights exist only while it is on.
refill:
  enabled: true
  after: 1m # how long a slot must have been idle
  minSaving: 0.01 # USD an hour, for each move
  maxMoves: 20 # in any hour
  minFill: 0 # the least share of a slot that a move must use
  moveSpot: true

# Makes any move that pays, and steers new pods away from nodes that it wants back. It includes refill, and
# obeys the settings above. Its rights to launch nodes and evict pods exist only while it is on.
consolidate:
  enabled: false

# Savings Plans, regional RIs and other accounts. See docs/bill.md.
commitments:
  read: account # or organization, without which refill waits in an account that shares its discounts
  role: "" # to assume in each account, if it is not zonal-ri-read
  noSharing: [] # account ids, in quotes
  # computePlansElsewhere: 12.5

# A second, small Deployment, which closes the caps when sync is gone. It needs no IAM role.
watchdog:
  enabled: true
  after: 90s # how long sync may go without a heartbeat
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

# These need the Prometheus operator's CRDs. `labels` are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

replicas: 2 # one leads, and the other stands by
resources:
  requests: {cpu: 100m, memory: 384Mi}
  limits: {memory: 768Mi} # enough for about 60,000 pods; 150,000 need 2Gi
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraArgs: [] # for `zonal-ri karpenter sync`
extraEnv: []
