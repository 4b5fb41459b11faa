apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: scheduler}
  template:
    metadata:
      labels: {app: scheduler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: unsupervised
          command: [
            dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786",
            --no-dashboard, --dashboard-address, "127.0.0.1:0",
          ]
          envFrom:
            - configMapRef: {name: dask}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tls, mountPath: /run/secrets/tls}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tls, secret: {secretName: tls, defaultMode: 0440}}
---
apiVersion: v1
kind: Service
metadata:
  name: scheduler
spec:
  selector: {app: scheduler}
  ports: [{port: 8786}]
