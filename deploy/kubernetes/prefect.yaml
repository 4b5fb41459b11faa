apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect}
  template:
    metadata:
      labels: {app: prefect}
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
        - name: prefect
          image: unsupervised
          command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          env:
            - {name: PREFECT_SERVER_ANALYTICS_ENABLED, value: "false"}
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: passwords, key: PREFECT_LOGIN}}
            - {name: PREFECT_SERVER_CORS_ALLOWED_ORIGINS, value: "http://127.0.0.1:4200"}
            - {name: PREFECT_SERVER_DATABASE_DRIVER, value: postgresql+asyncpg}
            - {name: PREFECT_SERVER_DATABASE_HOST, value: database}
            - {name: PREFECT_SERVER_DATABASE_PORT, value: "5432"}
            - {name: PREFECT_SERVER_DATABASE_NAME, value: prefect}
            - {name: PREFECT_SERVER_DATABASE_USER, value: prefect}
            - name: PREFECT_SERVER_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: DATABASE_PASSWORD}}
            - {name: PREFECT_SERVER_REGISTER_BLOCKS_ON_START, value: "false"}
            - {name: PREFECT_SERVER_UI_API_URL, value: /api}
            - {name: PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT, value: "false"}
          readinessProbe:
            httpGet: {path: /api/ready, port: 4200}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: cache, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: prefect
spec:
  selector: {app: prefect}
  ports: [{port: 4200}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect
spec:
  podSelector: {matchLabels: {app: prefect}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: schedule}}}]
      ports: [{port: 4200}]
