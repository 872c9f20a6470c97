apiVersion: v1
kind: Service
metadata:
  name: gradwire
spec:
  # Headless: DNS gives a client every ready pod, so it can pick one, keep to it, or spread its calls.
  clusterIP: None
  selector:
    app.kubernetes.io/name: gradwire
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
