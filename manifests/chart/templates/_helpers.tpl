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

{{- /*
Whether each controller is on, as JSON. `helm upgrade --reuse-values` brings no new defaults, so every template copes
with a block of values that is absent.
*/}}
{{- define "aws-ccm.switches" -}}
{{- $on := deepCopy (.Values.controllers | default (dict "cloudNode" true "lifecycle" true "topology" true)) }}
{{- range list "health" "service" }}
{{- if not (kindIs "bool" (get $on .)) }}{{ $_ := set $on . (not (not $on.cloudNode)) }}{{ end }}
{{- end }}
{{- toJson $on }}
{{- end }}

{{- define "aws-ccm.controllers" -}}
{{- $names := dict "cloudNode" "cloud-node" "lifecycle" "cloud-node-lifecycle" "topology" "node-topology" "health" "node-health" "route" "route" "ipam" "nodeipam" "tagging" "tagging" "service" "service" "podInfo" "pod-info" }}
{{- $enabled := list }}
{{- range $switch, $on := include "aws-ccm.switches" . | fromJson }}
{{- if $on }}{{ $enabled = append $enabled (get $names $switch) }}{{ end }}
{{- end }}
{{- required "switch on at least one of controllers" (join "," $enabled) }}
{{- end }}

{{- /* "topology", "health" or "pod-info" if the controllers are those that run beside another CCM, and else empty. */}}
{{- define "aws-ccm.companion" -}}
{{- $names := dict "node-topology" "topology" "node-health,node-topology" "topology" "node-health" "health" "" "pod-info" }}
{{- get $names (without (include "aws-ccm.controllers" . | splitList ",") "pod-info" | join ",") }}
{{- end }}

{{- /* The label `install` of its metrics, which is empty for a full install. */}}
{{- define "aws-ccm.install" -}}
{{- if .Values.dryRun }}dry-run{{ else }}{{ include "aws-ccm.companion" . }}{{ end }}
{{- end }}

{{- define "aws-ccm.lease" -}}
{{- $names := dict "topology" "aws-ccm-topology" "health" "aws-ccm-health" "pod-info" "aws-ccm-pod-info" }}
{{- .Values.leaseName | default (get $names (include "aws-ccm.companion" .)) | default "cloud-controller-manager" }}
{{- end }}

{{- define "aws-ccm.port" -}}
{{- $ports := dict "topology" 10268 "health" 10269 "pod-info" 10270 "dry-run" 10278 }}
{{- .Values.securePort | default (get $ports (include "aws-ccm.install" .)) | default 10258 }}
{{- end }}

{{- define "aws-ccm.serviceAccount" -}}
{{- (.Values.serviceAccount).name | default .Release.Name }}
{{- end }}

{{- define "aws-ccm.image" -}}
{{- $image := .Values.image | default dict }}
{{- $image.repository | default "aws-ccm" }}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- /* Only the controller can take its own taints off again. */}}
{{- define "aws-ccm.tolerations" -}}
{{- $all := .Values.tolerations | default list }}
{{- range list "impaired" "maintenance" }}
{{- $all = append $all (dict "key" (print "aws-ccm.k8s.aws/" .) "operator" "Exists") }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- /* The control-plane label is empty under kubeadm and "true" in k3s and RKE2, so an empty one becomes an affinity. */}}
{{- define "aws-ccm.placement" -}}
{{- $role := "node-role.kubernetes.io/control-plane" }}
{{- $selector := dict }}
{{- range $key, $value := .Values.nodeSelector }}
{{- if kindIs "string" $value }}{{ $_ := set $selector $key $value }}{{ end }}
{{- end }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- if and (hasKey $selector $role) (not (get $selector $role)) }}
{{- $_ := unset $selector $role }}
{{- $term := dict "matchExpressions" (list (dict "key" $role "operator" "Exists")) }}
{{- $ours := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list $term)) }}
{{- if include "aws-ccm.companion" . }}
{{- $ours = dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "preference" $term)) }}
{{- end }}
{{- $affinity = merge $affinity (dict "nodeAffinity" $ours) }}
{{- end -}}
nodeSelector: {{ toJson $selector }}
affinity: {{ toJson $affinity }}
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
