apiVersion: apps/v1
kind: Deployment
metadata:
  name: aws-ccm
  namespace: kube-system
  labels:
    app.kubernetes.io/name: aws-ccm
spec:
  replicas: 2
  strategy:
    # A new pod needs the host port of an old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: aws-ccm
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aws-ccm
    spec:
      serviceAccountName: aws-ccm
      priorityClassName: system-cluster-critical
      # Neither the pod network nor cluster DNS can come up before a Node is initialized.
      hostNetwork: true
      dnsPolicy: Default
      # By the label's existence, because it is empty under kubeadm and "true" in k3s and RKE2.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        # Only the controller can take its own taints off again.
        - {key: aws-ccm.k8s.aws/impaired, operator: Exists}
        - {key: aws-ccm.k8s.aws/maintenance, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aws-ccm
          image: aws-ccm
          args:
            - --controllers=*
          ports:
            - {name: https, containerPort: 10258}
          # By loopback, because a pod has no IP until its Node has an address.
          startupProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /livez}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /livez}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /readyz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
