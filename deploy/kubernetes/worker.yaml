apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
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
        - name: worker
          image: unsupervised
          command: [
            dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 2GiB,
            --no-dashboard, --dashboard-address, "127.0.0.1:0",
          ]
          env:
            - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
            - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
          envFrom:
            - configMapRef: {name: dask}
            - secretRef: {name: job}
          resources:
            requests: {cpu: 1, memory: 2304Mi}
            limits: {memory: 2304Mi}  # Dask's limit, and room for the process that enforces it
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
