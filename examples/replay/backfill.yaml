# Add this file to the replay to see what backfill does for the large jobs.
apiVersion: berth.dev/v1
kind: QueuePolicy
metadata:
  name: batch
spec:
  backfill: true
