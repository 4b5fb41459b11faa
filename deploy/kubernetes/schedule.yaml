apiVersion: apps/v1
kind: Deployment
metadata:
  name: schedule
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: schedule}
  template:
    metadata:
      labels: {app: schedule}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true  # so that the pod's first process reaps what a crash leaves
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: schedule
          image: unsupervised
          command: [
            unsupervised, schedule, /data/job.toml, --name, nightly,
            --scheduler, "tls://scheduler:8786",
          ]
          env:
            - {name: PREFECT_API_URL, value: "http://prefect:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: passwords, key: PREFECT_LOGIN}}
            - {name: PREFECT_UI_URL, value: "http://127.0.0.1:4200"}
          envFrom:
            - configMapRef: {name: dask}
            - secretRef: {name: job}
          resources:
            requests: {cpu: 250m, memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /run/secrets/tls}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: tls, secret: {secretName: tls, defaultMode: 0440}}
