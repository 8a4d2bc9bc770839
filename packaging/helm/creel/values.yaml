image:
  repository: creel
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

clusterDomain: cluster.local

# Keys for masters and workers, as in celeborn-defaults.conf. A change restarts them one by one.
settings: {}
# The entries of Celeborn's dynamic settings file. A change restarts nothing.
dynamicSettings: []
# A Secret whose key `token` turns the REST writes on.
adminTokenSecret: ""
# Secrets to mount at /etc/creel/secrets/NAME, such as keystores.
secrets: []

# Lets only this release's pods reach the ports that have no authentication.
networkPolicy: true

podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}

master:
  # A majority must be up, so an even number tolerates no more failures than the odd one below it.
  replicas: 3
  cpu: 250m
  memoryMiB: 512
  volume:
    size: 1Gi
    storageClass: ""
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

worker:
  # In each zone, if there are zones.
  replicas: 3
  # Values of the nodes' label topology.kubernetes.io/zone. Each zone is a rack, and a StatefulSet.
  zones: []
  cpu: "2"
  # The limit. Half of it is for buffers.
  memoryMiB: 4096
  volume:
    # Each is one disk of the worker's. The first also holds its state.
    count: 1
    size: 200Gi
    storageClass: ""
    # HDD or SSD.
    type: SSD
  # How long a worker that is scaled in may wait for its shuffles to end.
  drainSeconds: 21600
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
