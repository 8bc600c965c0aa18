# The base, with the load balancer controller named. A mistake in its settings then fails the start, and is no mere
# warning.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=service-lb-controller}
