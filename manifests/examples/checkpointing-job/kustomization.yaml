# A Job that orders its ranks by their place in the network, and writes a checkpoint before its Node ends.
# It needs pod-info-controller. docs/concepts/pods.md explains it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
configMapGenerator:
  - name: train
    files: [train.py]
