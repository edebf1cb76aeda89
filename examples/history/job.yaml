# Runs for ten seconds, and is deleted at once. `berth history` and `berth why` still know it afterwards.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: sample-
  namespace: lab
  labels:
    kueue.x-k8s.io/queue-name: lab
spec:
  ttlSecondsAfterFinished: 0
  template:
    metadata:
      annotations:
        # For `berth dev`, whose nodes run no images.
        sandbox.berth.dev/run-seconds: "10"
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "10"]
        resources:
          requests: {cpu: 2}
