apiVersion: v1
kind: ServiceAccount
metadata:
  name: aws-service-controller
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aws-service-controller
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch, update]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aws-service-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: aws-service-controller}
subjects:
  - {kind: ServiceAccount, name: aws-service-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aws-service-controller
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [aws-service-controller]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aws-service-controller
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aws-service-controller}
subjects:
  - {kind: ServiceAccount, name: aws-service-controller, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aws-service-controller
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: aws-service-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aws-service-controller
    spec:
      serviceAccountName: aws-service-controller
      priorityClassName: system-cluster-critical
      hostNetwork: true
      # By the label's existence, because it is empty under kubeadm and "true" in k3s and RKE2.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
      containers:
        - name: cloud-provider-aws
          image: cloud-provider-aws
          args:
            - --cloud-provider=aws
            - --controllers=service
            - --configure-cloud-routes=false
            - --leader-elect-resource-name=aws-service-controller
            # aws-ccm has the usual port on the same hosts.
            - --secure-port=0
          resources:
            requests: {cpu: 100m, memory: 128Mi}
