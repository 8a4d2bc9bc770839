{{- $master := dict "root" . "role" "master" }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "creel.service" $master) }}
{{- if le (mul 2 $.Values.master.replicas) (int64 .spec.replicas) }}
{{- fail "master.replicas must stay a majority of the present masters, or the group would stop" }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "creel.service" $master }}
  labels: {{- include "creel.labels" $master | nindent 4 }}
spec:
  serviceName: {{ include "creel.service" $master }}
  replicas: {{ int .Values.master.replicas }}
  # No master is ready before the others are up.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "creel.labels" $master | nindent 6 }}
  template:
    metadata:
      labels: {{- include "creel.labels" $master | nindent 8 }}
      annotations:
        checksum/settings: {{ include "creel.settings" . | sha256sum | quote }}
    spec:
      {{- include "creel.pod" $master | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.master.nodeSelector }}
      containers:
        - args: [master, --conf=/etc/creel/conf, -Dceleborn.master.ha.node.id=$(POD)]
          ports:
            - {name: rpc, containerPort: 9097}
            - {name: http, containerPort: 9098}
          {{- include "creel.container" $master | nindent 10 }}
  volumeClaimTemplates:
    - {{- include "creel.claim" (set $master "number" 0) | nindent 6 }}
