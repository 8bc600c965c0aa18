{{- /* Values that were stored without this key mean true. */}}
{{- if dig "create" true (.Values.serviceAccount | default dict) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "aws-ccm.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "aws-ccm.selector" . | nindent 4 }}
  annotations: {{ toJson (.Values.serviceAccount).annotations }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- with include "aws-ccm.switches" . | fromJson }}
  {{- if .service }}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  {{- else if .cloudNode }}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  {{- end }}
  {{- if .podInfo }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- else if and .health (not $.Values.dryRun) }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- end }}
  {{- if not $.Values.dryRun }}
  {{- /* Only the subcommands list events and DRA's objects, when they are run in the controller's pod. */}}
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, devicetaintrules], verbs: [list]}
  {{- if .podInfo }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if or .cloudNode .lifecycle .topology .health .ipam .tagging }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if or .cloudNode .topology .health .route .ipam }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if .service }}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  {{- end }}
  {{- if .lifecycle }}
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "aws-ccm.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
---
# In kube-system whatever the release's namespace, so that the Lease is the one that a Go CCM would take.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
  {{- if not .Values.dryRun }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "aws-ccm.lease" . }}], verbs: [get, update, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager, aws-ccm-topology, aws-ccm-health], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- $on := include "aws-ccm.switches" . | fromJson }}
  {{- if or $on.lifecycle $on.health }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [aws-ccm-history], verbs: [get, create, patch]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "aws-ccm.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
