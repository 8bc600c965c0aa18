apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - deployment.yaml
images:
  # No image is published. Build one as docs/guides/deployment.md describes, push it, and set newName here or in an overlay.
  - name: aws-ccm
    newTag: 0.2.0
