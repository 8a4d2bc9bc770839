{{- if .Values.podMonitor.enabled }}
{{- $labels := include "creel.labels" (dict "root" .) -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "creel.name" . }}
  labels: {{- merge (fromYaml $labels) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics}
{{- end }}
