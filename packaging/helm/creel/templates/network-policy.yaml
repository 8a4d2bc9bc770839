{{- if .Values.networkPolicy }}
{{- $labels := include "creel.labels" (dict "root" .) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "creel.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- $labels | nindent 14 }}
    - ports: [{port: 9091}, {port: 9092}, {port: 9093}, {port: 9096}, {port: 9097}, {port: 9098}]
{{- end }}
