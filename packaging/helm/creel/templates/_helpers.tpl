{{/* A pod's name, with its zone and its number, must fit in a label of 63 characters. */}}
{{- define "creel.name" -}}
{{- if gt (len .Release.Name) 24 }}{{ fail "the release's name may have 24 characters" }}{{ end -}}
{{- .Release.Name -}}
{{- end }}

{{/* These take a dict with the root as `root`, and master or worker as `role`. */}}
{{- define "creel.service" -}}
{{ include "creel.name" .root }}-{{ .role }}
{{- end }}

{{- define "creel.domain" -}}
{{ include "creel.service" . }}.{{ .root.Release.Namespace }}.svc.{{ .root.Values.clusterDomain }}
{{- end }}

{{- define "creel.labels" -}}
app.kubernetes.io/name: creel
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Also takes `port`. */}}
{{- define "creel.endpoints" -}}
{{- $master := dict "root" .root "role" "master" }}
{{- range $number := until (int .root.Values.master.replicas) }}
{{- if $number }},{{ end }}{{ include "creel.service" $master }}-{{ $number }}.{{ include "creel.domain" $master }}:{{ $.port }}
{{- end }}
{{- end }}

{{- define "creel.settings" -}}
{{- $master := dict "root" . "role" "master" -}}
celeborn.master.endpoints {{ include "creel.endpoints" (dict "root" . "port" 9097) }}
celeborn.master.internal.endpoints {{ include "creel.endpoints" (dict "root" . "port" 8097) }}
celeborn.internal.port.enabled true
celeborn.master.ha.enabled true
{{- range $number := until (int .Values.master.replicas) }}
{{- $pod := printf "%s-%d" (include "creel.service" $master) $number }}
celeborn.master.ha.node.{{ $pod }}.host {{ $pod }}.{{ include "creel.domain" $master }}
{{- end }}
celeborn.master.http.port 9098
celeborn.worker.http.port 9096
celeborn.worker.rpc.port 9091
celeborn.worker.push.port 9092
celeborn.worker.fetch.port 9093
celeborn.worker.replicate.port 9094
celeborn.dynamicConfig.store.backend FS
{{- if .Values.adminTokenSecret }}
creel.admin.token-file /etc/creel/admin/token
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- /* Helm reads every number as a float, and would print a large one with an exponent. */}}
{{ $key }} {{ kindIs "string" $value | ternary $value (toJson $value) | replace "\\" "\\\\" | replace "\n" "\\n" }}
{{- end }}
{{- end }}

{{/* What the pods of both roles have in their specs. */}}
{{- define "creel.pod" -}}
{{- $values := index .root.Values .role -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
tolerations: {{ toJson $values.tolerations }}
priorityClassName: {{ quote $values.priorityClassName }}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "creel.labels" $ | nindent 8 }}
  {{- end }}
volumes:
  - name: settings
    configMap: {name: {{ include "creel.name" .root }}-settings}
  {{- with .root.Values.adminTokenSecret }}
  - name: admin
    secret: {secretName: {{ quote . }}, defaultMode: 0440}
  {{- end }}
  {{- range $number, $name := .root.Values.secrets }}
  - name: secret-{{ $number }}
    secret: {secretName: {{ quote $name }}, defaultMode: 0440}
  {{- end }}
{{- end }}

{{/* The same for their containers. It ends in the list of mounts, which the caller may go on with. */}}
{{- define "creel.container" -}}
{{- $values := index .root.Values .role -}}
name: {{ .role }}
image: {{ printf "%s:%s" .root.Values.image.repository (.root.Values.image.tag | default .root.Chart.AppVersion | toString) | quote }}
env:
  - name: POD
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  requests: {cpu: {{ quote $values.cpu }}, memory: {{ int $values.memoryMiB }}Mi}
  limits: {memory: {{ int $values.memoryMiB }}Mi}
startupProbe:
  httpGet: {path: /ping, port: http}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /ping, port: http}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /ready, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
volumeMounts:
  - {name: settings, mountPath: /etc/creel/conf, readOnly: true}
  {{- if .root.Values.adminTokenSecret }}
  - {name: admin, mountPath: /etc/creel/admin, readOnly: true}
  {{- end }}
  {{- range $number, $name := .root.Values.secrets }}
  - {name: secret-{{ $number }}, mountPath: /etc/creel/secrets/{{ $name }}, readOnly: true}
  {{- end }}
  - {name: data-0, mountPath: /var/lib/creel}
{{- end }}

{{/* Also takes `number`. */}}
{{- define "creel.claim" -}}
{{- $volume := (index .root.Values .role).volume -}}
metadata: {name: data-{{ .number }}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote $volume.size }}}}
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
