# Run `kubectl create -f` on it eight times: six start.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: capped-
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: capped
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m}
