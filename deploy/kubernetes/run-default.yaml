apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-default
spec:
  # Never more: two processes of a cluster would fence each other in turn.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: weir, role: run, cluster: default}
  template:
    metadata:
      labels: {app: weir, role: run, cluster: default}
    spec:
      terminationGracePeriodSeconds: 60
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
            - run
            - --cluster=default
            - --sql-listen=0.0.0.0:5470
            - --http-listen=0.0.0.0:8470
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          envFrom:
            - configMapRef: {name: weir-settings}
            - secretRef: {name: weir-environment}
            - secretRef: {name: weir-passwords}
          ports:
            - {name: sql, containerPort: 5470}
            - {name: https, containerPort: 8470}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: cache, mountPath: /project/.weir}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: project, configMap: {name: weir-project}}
        - {name: cache, emptyDir: {}}
        - {name: tls, secret: {secretName: weir-tls}}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-default
spec:
  selector: {app: weir, role: run, cluster: default}
  ports:
    - {name: sql, port: 5470}
    - {name: https, port: 8470}
