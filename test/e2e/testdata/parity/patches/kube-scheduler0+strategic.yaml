metadata: {labels: {order: first, kept: "1"}}
