# Two replicas of the image that Dockerfile makes. No cluster was at hand, so this file has never been applied.
# It expects a volume claim `models` that holds model/1/, model/2/ and so on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tf2hlo
spec:
  replicas: 2
  selector:
    matchLabels: { app: tf2hlo }
  template:
    metadata:
      labels: { app: tf2hlo }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
    spec:
      # The pause before SIGTERM, the server's 25 s of draining, and a margin.
      terminationGracePeriodSeconds: 40
      containers:
        - name: tf2hlo
          image: tf2hlo
          imagePullPolicy: IfNotPresent
          # Clients connect anew every minute, and so find new replicas.
          args: ["--enable_batching", "--grpc_channel_arguments=grpc.max_connection_age_ms=60000", "--max-pending-bytes=1073741824"]
          ports:
            - { name: grpc, containerPort: 8500 }
            - { name: http, containerPort: 8501 }
          # The ports open once the model is loaded and warm, for which this allows 10 minutes.
          startupProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
          lifecycle:
            # Requests keep coming until the Service has learnt that the pod is going.
            preStop:
              exec: { command: [sleep, "5"] }
          # The server uses as many threads as the limit has CPUs. A swap holds two versions in memory.
          resources:
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: models, readOnly: true }
---
apiVersion: v1
kind: Service
metadata:
  name: tf2hlo
spec:
  selector: { app: tf2hlo }
  ports:
    - { name: grpc, port: 8500, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 8501 }
