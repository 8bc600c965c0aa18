# A full install that also tells each pod with the label aws-ccm.k8s.aws/node-info=true about its Node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=pod-info}
  - target: {kind: ClusterRole}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods/status], verbs: [patch]}}
