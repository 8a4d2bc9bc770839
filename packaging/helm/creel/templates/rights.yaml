{{- /* A worker that is stopped asks whether its StatefulSet has been scaled in. */}}
{{- $worker := dict "root" . "role" "worker" }}
{{- $name := include "creel.service" $worker -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "creel.labels" $worker | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "creel.labels" $worker | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "creel.labels" $worker | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
