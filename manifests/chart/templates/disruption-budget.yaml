{{- if (.Values.podDisruptionBudget).enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "aws-ccm.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is broken must not hold up the drain of its Node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "aws-ccm.selector" . | nindent 6 }}
{{- end }}
