{{- $worker := dict "root" . "role" "worker" }}
{{- $values := .Values.worker }}
{{- $disks := until (int $values.volume.count) }}
{{- range $zone := $values.zones | default (list "") }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "creel.service" $worker }}{{ with $zone }}-{{ lower . }}{{ end }}
  labels: {{- include "creel.labels" $worker | nindent 4 }}
spec:
  serviceName: {{ include "creel.service" $worker }}
  replicas: {{ int $values.replicas }}
  podManagementPolicy: Parallel
  # DNS may give a restarted worker's old address for 30 s, and the next may hold the other copy.
  minReadySeconds: 40
  selector:
    matchLabels:
      {{- include "creel.labels" $worker | nindent 6 }}
      creel/zone: {{ quote $zone }}
  template:
    metadata:
      labels:
        {{- include "creel.labels" $worker | nindent 8 }}
        creel/zone: {{ quote $zone }}
      annotations:
        checksum/settings: {{ include "creel.settings" $ | sha256sum | quote }}
    spec:
      {{- include "creel.pod" $worker | nindent 6 }}
      serviceAccountName: {{ include "creel.service" $worker }}
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 30 }}
      nodeSelector:
        {{- $inZone := empty $zone | ternary dict (dict "topology.kubernetes.io/zone" (toString $zone)) }}
        {{- merge $inZone $values.nodeSelector | toYaml | nindent 8 }}
      containers:
        - args:
            - node
            - --roles=shuffle
            - --conf=/etc/creel/conf
            - -Dceleborn.worker.host=$(POD).{{ include "creel.domain" $worker }}
            - -Dcreel.shuffle.memory={{ div $values.memoryMiB 2 }}m
            - -Dceleborn.worker.storage.dirs=/var/lib/creel/data:disktype={{ $values.volume.type }}
              {{- range rest $disks }},/mnt/{{ . }}/data:disktype={{ $values.volume.type }}{{ end }}
            {{- with $zone }}
            - -Dcreel.shuffle.rack=/{{ . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9096}
          lifecycle:
            preStop:
              exec:
                # A hook gets no variables in its arguments, so creel reads the pod's name from POD.
                command: [creel, drain, --unless-kept, --timeout={{ int $values.drainSeconds }}s]
          {{- include "creel.container" $worker | nindent 10 }}
            {{- range rest $disks }}
            - {name: data-{{ . }}, mountPath: /mnt/{{ . }}}
            {{- end }}
  volumeClaimTemplates:
    {{- range $disks }}
    - {{- include "creel.claim" (set $worker "number" .) | nindent 6 }}
    {{- end }}
{{- end }}
