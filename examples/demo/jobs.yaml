# Six Jobs of 5 pinned CPUs. They fit the quota and the nodes' totals, but each NUMA node has room for only one.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-1
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 5, memory: 1Gi}
            limits: {cpu: 5, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-2
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 5, memory: 1Gi}
            limits: {cpu: 5, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-3
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 5, memory: 1Gi}
            limits: {cpu: 5, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-4
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 5, memory: 1Gi}
            limits: {cpu: 5, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-5
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 5, memory: 1Gi}
            limits: {cpu: 5, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-6
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 5, memory: 1Gi}
            limits: {cpu: 5, memory: 1Gi}
