apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-scheduler
spec:
  # Never more: each would know only some of the executors.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: weir, role: scheduler}
  template:
    metadata:
      labels: {app: weir, role: scheduler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: weir
          image: weir
          args: [cluster, scheduler, "--listen=0.0.0.0:50050"]
          envFrom:
            - configMapRef: {name: weir-settings}
          ports:
            - {name: grpc, containerPort: 50050}
          livenessProbe:
            httpGet: {path: /healthz, port: grpc}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: grpc}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-scheduler
spec:
  selector: {app: weir, role: scheduler}
  ports:
    - {name: grpc, port: 50050}
