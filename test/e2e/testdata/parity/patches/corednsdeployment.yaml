spec:
  replicas: 1
  template:
    spec:
      containers:
      - {name: coredns, resources: {limits: {memory: 200Mi}}}
