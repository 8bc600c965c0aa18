# The base with a cloud config. The ConfigMap's name carries a hash, so an edit of the file restarts the pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
configMapGenerator:
  - {name: aws-ccm, namespace: kube-system, files: [cloud.conf]}
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cloud-config=/etc/aws-ccm/cloud.conf}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: cloud-config, mountPath: /etc/aws-ccm, readOnly: true}]
      - op: add
        path: /spec/template/spec/volumes
        value: [{name: cloud-config, configMap: {name: aws-ccm}}]
