# aws-ccm for Nodes, and the Go CCM for Service load balancers alone, on a Lease of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - go-ccm.yaml
images:
  # Set newName and newTag to the Go CCM image that you run today.
  - name: cloud-provider-aws
    newTag: v1.34.0
