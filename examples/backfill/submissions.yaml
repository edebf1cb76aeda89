# Starts at once, and holds half of the queue for an hour at most.
apiVersion: batch/v1
kind: Job
metadata:
  name: running
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: batch
    kueue.x-k8s.io/max-exec-time-seconds: "3600"
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {requests: {cpu: 1}}}
---
# Needs the whole queue, and gets a reserved start.
apiVersion: batch/v1
kind: Job
metadata:
  name: large
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: batch
    kueue.x-k8s.io/max-exec-time-seconds: "7200"
spec:
  parallelism: 8
  completions: 8
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {requests: {cpu: 1}}}
---
# Fits now, but waits: with the queue's default limit of 4 h, it would delay the large job.
apiVersion: batch/v1
kind: Job
metadata:
  name: long
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: batch
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {requests: {cpu: 1}}}
---
# Goes ahead, because it ends in time.
apiVersion: batch/v1
kind: Job
metadata:
  name: short
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: batch
    kueue.x-k8s.io/max-exec-time-seconds: "1800"
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {requests: {cpu: 1}}}
