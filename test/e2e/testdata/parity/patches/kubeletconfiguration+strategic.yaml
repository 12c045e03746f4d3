podPidsLimit: 4096
