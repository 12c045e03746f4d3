metadata:
  annotations: {patched: "yes"}
---
spec:
  containers:
  - name: kube-apiserver
    resources: {requests: {cpu: 200m, memory: 256Mi}}
