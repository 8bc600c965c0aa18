{{- $on := include "aws-ccm.switches" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "aws-ccm.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "aws-ccm.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "aws-ccm.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/cloud-config" (sha256sum (.Values.cloudConfig | default ""))) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "aws-ccm.serviceAccount" . }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      hostNetwork: {{ .Values.hostNetwork }}
      dnsPolicy: Default
      {{- include "aws-ccm.placement" . | nindent 6 }}
      tolerations: {{ include "aws-ccm.tolerations" . }}
      imagePullSecrets: {{ toJson (.Values.image).pullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aws-ccm
          image: {{ include "aws-ccm.image" . | quote }}
          {{- with (.Values.image).pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - --controllers={{ include "aws-ccm.controllers" . }}
            - --leader-elect-resource-name={{ include "aws-ccm.lease" . }}
            - --secure-port={{ include "aws-ccm.port" . }}
            {{- if .Values.cloudConfig }}
            - --cloud-config=/etc/aws-ccm/cloud.conf
            {{- end }}
            {{- if or $on.route $on.ipam }}
            - {{ print "--cluster-cidr=" (required "controllers.route and controllers.ipam need clusterCIDR" .Values.clusterCIDR) | quote }}
            {{- end }}
            {{- if $on.ipam }}
            - --allocate-node-cidrs=true
            - {{ print "--service-cluster-ip-range=" (.Values.serviceCIDR | default "") | quote }}
            {{- end }}
            {{- if $on.health }}
            {{- $health := .Values.health | default dict }}
            {{- if kindIs "slice" $health.taints }}
            - --health-taints={{ join "," $health.taints }}
            {{- end }}
            {{- if hasKey $health "taintLimit" }}
            - --health-taint-limit={{ $health.taintLimit }}
            {{- end }}
            {{- end }}
            {{- with .Values.tagLabels }}
            - {{ print "--tag-labels=" (join "," .) | quote }}
            {{- end }}
            {{- if $on.tagging }}
            {{- if not .Values.tags }}{{ fail "controllers.tagging needs tags" }}{{ end }}
            {{- range $key, $value := .Values.tags }}
            {{- /* As one quoted CSV field, so that a comma in the value stays there. */}}
            - {{ printf "--tags=\"%s=%s\"" $key $value | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          ports:
            - {name: https, containerPort: {{ include "aws-ccm.port" . }}}
          startupProbe:
            {{- include "aws-ccm.probe" (dict "root" . "path" "/livez") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            {{- include "aws-ccm.probe" (dict "root" . "path" "/livez") | nindent 12 }}
          readinessProbe:
            {{- include "aws-ccm.probe" (dict "root" . "path" "/readyz") | nindent 12 }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if .Values.cloudConfig }}
            - {name: cloud-config, mountPath: /etc/aws-ccm, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if .Values.cloudConfig }}
        - name: cloud-config
          configMap: {name: {{ .Release.Name }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
