apiVersion: v1
kind: ServiceAccount
metadata:
  name: aws-ccm
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aws-ccm
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Only aws-ccm explain lists events, when it is run in the controller's pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # To guard /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # For the load balancers of Services.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  # To warn the pods of a Node that is sick or ends soon.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only for aws-ccm explain and at-risk in the controller's pod, which count the devices that DRA offers.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, devicetaintrules]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aws-ccm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: aws-ccm}
subjects:
  - {kind: ServiceAccount, name: aws-ccm, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aws-ccm
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update, watch]
  # To see what other installs of aws-ccm run, and leave that to them.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager, aws-ccm-topology, aws-ccm-health]
    verbs: [get]
  # Kubernetes cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # The CA of client certificates, for /metrics.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
  # The history. It is created by server-side apply, which Kubernetes can limit by name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [aws-ccm-history]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aws-ccm
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aws-ccm}
subjects:
  - {kind: ServiceAccount, name: aws-ccm, namespace: kube-system}
