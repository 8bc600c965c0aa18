# Only the topology labeler, beside a CCM that goes on initializing and deleting Nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
# Every object has a name of its own, and the pods a label of their own, so that this replaces no full install.
nameSuffix: -topology
labels:
  - pairs: {app.kubernetes.io/name: aws-ccm-topology}
    includeSelectors: true
patches:
  # On another port, since the other CCM has 10258 on the same hosts. On any Node, since a managed cluster has no
  # control-plane Nodes.
  - target: {kind: Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [--controllers=node-topology-controller, --secure-port=10268]
      - {op: replace, path: /spec/template/spec/containers/0/ports/0/containerPort, value: 10268}
      - op: replace
        path: /spec/template/spec/affinity/nodeAffinity
        value:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}}
  - target: {kind: ClusterRole}
    patch: |
      - {op: test, path: /rules/0/resources, value: [nodes]}
      - {op: replace, path: /rules/0/verbs, value: [get, list, watch, patch]}
      - {op: test, path: /rules/7/resources, value: [pods]}
      - {op: remove, path: /rules/7}
      - {op: test, path: /rules/6/resources, value: [services/status]}
      - {op: remove, path: /rules/6}
      - {op: test, path: /rules/5/resources, value: [services]}
      - {op: remove, path: /rules/5}
  - target: {kind: Role}
    patch: |
      - {op: replace, path: /rules/0/resourceNames, value: [aws-ccm-topology]}
      - {op: test, path: /rules/4/resourceNames, value: [aws-ccm-history]}
      - {op: remove, path: /rules/4}
