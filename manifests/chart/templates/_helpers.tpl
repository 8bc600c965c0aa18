{{- define "aws-ccm.selector" -}}
app.kubernetes.io/name: aws-ccm
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "aws-ccm.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "aws-ccm.selector" . | nindent 2 }}
{{- end }}

{{- define "aws-ccm.controllers" -}}
{{- $names := dict "cloudNode" "cloud-node" "lifecycle" "cloud-node-lifecycle" "topology" "node-topology" "health" "node-health" "route" "route" "ipam" "nodeipam" "tagging" "tagging" "service" "service" }}
{{- $enabled := list }}
{{- range $switch, $on := .Values.controllers }}
{{- if $on }}{{ $enabled = append $enabled (get $names $switch) }}{{ end }}
{{- end }}
{{- required "switch on at least one of controllers" (join "," $enabled) }}
{{- end }}

{{- define "aws-ccm.lease" -}}
{{- $beside := dict "node-topology" "aws-ccm-topology" "node-health,node-topology" "aws-ccm-topology" "node-health" "aws-ccm-health" }}
{{- .Values.leaseName | default (get $beside (include "aws-ccm.controllers" .)) | default "cloud-controller-manager" }}
{{- end }}

{{- define "aws-ccm.probe" -}}
httpGet:
  scheme: HTTPS
  port: https
  path: {{ .path }}
  {{- if .root.Values.hostNetwork }}
  {{- /* A pod has no IP until its Node has an address. */}}
  host: 127.0.0.1
  {{- end }}
timeoutSeconds: 5
{{- end }}
