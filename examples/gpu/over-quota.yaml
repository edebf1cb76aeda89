# Only 4 GPUs are left to borrow, so this waits.
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 4}
