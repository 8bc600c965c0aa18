# aws-ccm for Nodes, and the Go CCM for Service load balancers alone, on a Lease of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - go-ccm.yaml
patches:
  # Only one CCM may serve Services.
  - target: {kind: Deployment, name: aws-ccm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=-service}
  - target: {kind: ClusterRole, name: aws-ccm}
    patch: |
      - {op: test, path: /rules/6/resources, value: [services/status]}
      - {op: remove, path: /rules/6}
      - {op: replace, path: /rules/5/verbs, value: [list]}
images:
  # Set newName and newTag to the Go CCM image that you run today.
  - name: cloud-provider-aws
    newTag: v1.34.0
