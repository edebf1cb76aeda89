# A NUMA node has room for this Job, but the six in jobs.yaml have taken all the quota.
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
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
            requests: {cpu: 2, memory: 1Gi}
            limits: {cpu: 2, memory: 1Gi}
