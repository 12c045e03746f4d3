spec: {terminationGracePeriodSeconds: 5}
