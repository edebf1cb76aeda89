# 10 CPUs. Run `kubectl create -f` on it seven times: six start, and two of them borrow.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: experiment-
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  parallelism: 10
  completions: 10
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 1}
