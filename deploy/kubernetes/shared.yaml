apiVersion: v1
kind: Namespace
metadata:
  name: unsupervised
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The job file, and the input and the store unless they are on S3.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dask
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /run/secrets/tls/dask.key
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /run/secrets/tls/dask.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /run/secrets/tls/dask.key
---
# A pod takes no connection but those that another policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [scheduler, worker, gpu-worker]}]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app, operator: In, values: [scheduler, worker, gpu-worker, schedule]}
