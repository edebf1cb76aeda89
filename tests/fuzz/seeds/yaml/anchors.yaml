# comment
---
apiVersion: v1
kind: List
items:
- &job
  apiVersion: batch/v1
  kind: Job
  metadata: {name: "a\u00e9", labels: {on: yes, mode: 0644, n: !!str 1e3, f: .5, h: 0x1F}}
  spec:
    podSets:
    - count: 1_000
      text: |
        two
        lines
- <<: [*job]
  metadata: {name: b}
...
