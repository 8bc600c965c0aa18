{{- if .Values.cloudConfig }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "aws-ccm.metadata" . | nindent 2 }}
data:
  cloud.conf: {{ toJson .Values.cloudConfig }}
{{- end }}
