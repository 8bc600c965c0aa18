# The default controllers, and load balancers for Services. No Go CCM may run its service controller beside this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=service-lb-controller}
  - target: {kind: ClusterRole}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [services], verbs: [watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [services/status], verbs: [patch]}}
