{{- if (.Values.serviceMonitor).enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "aws-ccm.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "aws-ccm.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ include "aws-ccm.port" . }}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  # Makes the job aws-ccm, which the alert rules select.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "aws-ccm.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The serving certificate is self-signed.
      tlsConfig: {insecureSkipVerify: true}
      {{- with include "aws-ccm.install" . }}
      # Keeps it from passing for the cluster's CCM in the alerts.
      relabelings:
        - {targetLabel: install, replacement: {{ . }}}
      {{- end }}
{{- end }}
{{- if and (.Values.prometheusRule).enabled (not .Values.dryRun) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec:
  {{- $own := printf "install=%q" (include "aws-ccm.install" .) }}
  {{- .Files.Get "files/alerts.yaml" | replace "install=\"\"" $own | nindent 2 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  aws-ccm.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
