# Sets 12 of speech's GPUs aside for a day, and submits a job that starts when that window opens.
# It builds on ../gpu/queues.yaml. Move the start to a minute from now to watch it.
# Until then, jobs with no time limit get none of those GPUs, so delete this before you try other examples.
apiVersion: berth.dev/v1
kind: Reservation
metadata:
  name: deadline
spec:
  start: "2040-01-04T09:00:00Z"
  duration: 24h
  clusterQueue: speech
  flavor: gpu
  resources: {cpu: 12, memory: 24Gi, nvidia.com/gpu: 12}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: camera-ready
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
    berth.dev/reservation: deadline
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 4}
