apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
spec:
  replicas: 1
  serviceName: database
  selector:
    matchLabels: {app: database}
  template:
    metadata:
      labels: {app: database}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: database
          image: postgres:17
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/prefect}
            - {name: POSTGRES_DB, value: prefect}
            - {name: POSTGRES_USER, value: prefect}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: DATABASE_PASSWORD}}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]
          volumeMounts:
            - {name: database, mountPath: /var/lib/postgresql/data}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  volumeClaimTemplates:
    - metadata:
        name: database
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: database
spec:
  selector: {app: database}
  ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: database
spec:
  podSelector: {matchLabels: {app: database}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: prefect}}}]
      ports: [{port: 5432}]
