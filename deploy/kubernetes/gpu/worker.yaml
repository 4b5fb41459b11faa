apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-worker
spec:
  replicas: 1
  selector:
    matchLabels: {app: gpu-worker}
  template:
    metadata:
      labels: {app: gpu-worker}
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
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: gpu-worker
          image: unsupervised-gpu
          command: [
            dask, worker, "tls://scheduler:8786", --nthreads, "4", --memory-limit, 12GiB,
            --resources, GPU=1, --no-dashboard, --dashboard-address, "127.0.0.1:0",
          ]
          env:
            - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
            - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
          envFrom:
            - configMapRef: {name: dask}
            - secretRef: {name: job}
          resources:
            requests: {cpu: 4, memory: 13Gi}
            limits: {memory: 13Gi, nvidia.com/gpu: 1}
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
