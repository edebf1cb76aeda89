# Run `kubectl create -f` on it five times: three start. `berth why` on the others names the cap.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: sweep-
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: shared-lab
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m}
