# vision fills one rack with its own 16 GPUs, and borrows 8 more. speech uses 4.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  completionMode: Indexed
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 4}
