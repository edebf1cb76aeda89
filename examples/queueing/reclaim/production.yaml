# All 30 CPUs of production's quota. The two experiments that started last are preempted for it.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: production-
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: production
spec:
  parallelism: 30
  completions: 30
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 1}
