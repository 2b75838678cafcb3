apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-executor
spec:
  replicas: 2
  selector:
    matchLabels: {app: weir, role: executor}
  template:
    metadata:
      labels: {app: weir, role: executor}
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
          args:
            - cluster
            - executor
            - --scheduler=weir-scheduler:50050
            - --listen=0.0.0.0:50051
            - --advertise=$(POD_IP)
            - --threads=2
            - --work-dir=/work
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          envFrom:
            - configMapRef: {name: weir-settings}
            - secretRef: {name: weir-environment}
          ports:
            - {name: grpc, containerPort: 50051}
          livenessProbe:
            httpGet: {path: /healthz, port: grpc}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: grpc}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: work, mountPath: /work}
      volumes:
        - {name: project, configMap: {name: weir-project}}
        - {name: work, emptyDir: {}}
