# Three pods start. Then resize it with: kubectl patch job workers -p '{"spec": {"parallelism": 12}}'
# At 12 the three run on and nine wait, at 8 five more start, and at 2 six stop.
apiVersion: batch/v1
kind: Job
metadata:
  name: workers
  labels:
    kueue.x-k8s.io/queue-name: elastic
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  parallelism: 3
  completions: 100
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m}
