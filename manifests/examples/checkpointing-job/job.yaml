# Gives each pod the name train-INDEX.train, by which the others find the first.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        aws-ccm.k8s.aws/node-info: "true"
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: python:3.13-slim
          command: [python, -u, /code/train.py]
          env:
            - {name: WORLD_SIZE, value: "4"}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: FIRST_POD, value: train-0.train}
            - {name: NODE_INFO_DIR, value: /node-info}
            - {name: CHECKPOINT_DIR, value: /checkpoints}
          volumeMounts:
            - {name: code, mountPath: /code}
            - {name: node-info, mountPath: /node-info}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: code
          configMap: {name: train}
        # The kubelet keeps these files current. An environment variable would have only the value at the start.
        - name: node-info
          downwardAPI:
            items:
              - {path: path, fieldRef: {fieldPath: "metadata.annotations['aws-ccm.k8s.aws/path']"}}
              - {path: available-until, fieldRef: {fieldPath: "metadata.annotations['aws-ccm.k8s.aws/available-until']"}}
              - {path: faults, fieldRef: {fieldPath: "metadata.annotations['aws-ccm.k8s.aws/faults']"}}
        # A real job needs shared storage here, since this volume ends with its pod.
        - name: checkpoints
          emptyDir: {}
