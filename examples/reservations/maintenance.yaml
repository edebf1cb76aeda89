# Closes rack a for four hours. Until then it takes only jobs that end in time; any that are still there are evicted.
# A job with no time limit never ends in time, so delete this before you try other examples.
apiVersion: berth.dev/v1
kind: Reservation
metadata:
  name: rack-a-firmware
spec:
  start: "2040-01-03T06:00:00Z"
  duration: 4h
  nodeSelector:
    example.com/rack: a
