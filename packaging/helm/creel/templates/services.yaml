{{- range $role, $port := dict "master" 9098 "worker" 9096 }}
{{- $of := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "creel.service" $of }}
  labels: {{- include "creel.labels" $of | nindent 4 }}
spec:
  clusterIP: None
  # Masters must find each other to become ready, and a worker that drains still serves reads.
  publishNotReadyAddresses: true
  selector: {{- include "creel.labels" $of | nindent 4 }}
  ports:
    - {name: http, port: {{ $port }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "creel.service" $of }}
  labels: {{- include "creel.labels" $of | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "creel.labels" $of | nindent 6 }}
{{- end }}
