# 5 CPUs for team-a. Run `kubectl create -f` on it five times: three start, and the third borrows.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: team-a-
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: team-a
spec:
  parallelism: 5
  completions: 5
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 1}
