# The topology labeler and the health controller, beside a CCM that goes on initializing and deleting Nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../topology-only
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=node-health-controller}
  - target: {kind: ClusterRole}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [list]}}
  - target: {kind: Role}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], resourceNames: [aws-ccm-history], verbs: [get, create, patch]}
