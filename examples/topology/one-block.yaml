# All pods start in one block, or none does. Neighbouring ranks share a node.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-block
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/block
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 5, memory: 64Mi}
