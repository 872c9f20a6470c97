apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradwire
spec:
  template:
    spec:
      tolerations: null
      containers:
        - name: server
          env:
            - {name: GRADWIRE_SERVER_DEVICE, value: cpu}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits:
              memory: 4Gi
              nvidia.com/gpu: null
