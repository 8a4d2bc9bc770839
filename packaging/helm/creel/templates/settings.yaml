apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "creel.name" . }}-settings
  labels: {{- include "creel.labels" (dict "root" .) | nindent 4 }}
data:
  celeborn-defaults.conf: | {{- include "creel.settings" . | nindent 4 }}
  dynamicConfig.yaml: | {{- toYaml .Values.dynamicSettings | nindent 4 }}
