apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradwire
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: gradwire
  strategy:
    rollingUpdate:
      # An extra pod would wait for ever where no GPU is spare.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gradwire
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than the preStop pause and --drain-timeout together.
      terminationGracePeriodSeconds: 620
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gradwire
      containers:
        - name: server
          image: gradwire:cuda
          args:
            - --listen=0.0.0.0:50051
            - --health-listen=0.0.0.0:50052
            - --metrics-listen=0.0.0.0:9090
            - --token-file=/etc/gradwire/tokens/tokens
            - --tls-cert=/etc/gradwire/tls/tls.crt
            - --tls-key=/etc/gradwire/tls/tls.key
            - --drain-timeout=600
          env:
            - {name: GRADWIRE_SERVER_DEVICE, value: cuda}
            # Left alone, torch starts a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          resources:
            requests: {cpu: "4", memory: 32Gi}
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          # Probes speak no TLS, so they use the health port.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          readinessProbe:
            grpc: {port: 50052, service: gradwire.v1.OpsService}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          lifecycle:
            # Lets DNS drop the pod before it refuses connections.
            preStop:
              sleep: {seconds: 10}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/gradwire/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/gradwire/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tokens
          secret: {secretName: gradwire-tokens, defaultMode: 0440}
        - name: tls
          secret: {secretName: gradwire-tls, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
